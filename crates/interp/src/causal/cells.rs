//! The pieces of one site that a sweep changes one at a time.

use tch::{Kind, Tensor};

use data::Result;
use model::View;

/// Which of a view's last axis the cells cover.
pub enum Features {
    All,
    /// These indices, in every cell.
    Among(Tensor),
    /// One of these indices in each cell.
    Each(Tensor),
}

/// A cell is the piece of a site that one row of results intervenes on, such as one head or one span.
pub struct Cells {
    pub view: View,
    /// `[cell, input, head, position]`, true within the cell; with 1 for the heads of a view that has none, and for
    /// the cells if `features` tells them apart.
    pub places: Tensor,
    pub features: Features,
    /// `[row, cell, input]`, if each row of results is a mean over several cells: each cell's share in it.
    pub shares: Option<Tensor>,
}

impl Cells {
    pub fn count(&self) -> i64 {
        match &self.features {
            Features::Each(indices) => indices.size()[0],
            _ => self.places.size()[0],
        }
    }

    /// The number of rows of results.
    pub fn rows(&self) -> i64 {
        self.shares.as_ref().map_or_else(|| self.count(), |shares| shares.size()[0])
    }

    /// Sets the [`Cells::shares`], and empties each cell that has none.
    pub fn averaged(self, shares: Tensor) -> Result<Self> {
        let is_used = shares.f_ne(0)?.f_any_dim(0, false)?.f_unsqueeze(2)?.f_unsqueeze(3)?;
        Ok(Self { places: self.places.f_logical_and(&is_used)?, shares: Some(shares), ..self })
    }

    /// From `[cell, input]` to `[row, input]`.
    pub fn in_rows(&self, values: Tensor) -> Result<Tensor> {
        let Some(shares) = &self.shares else { return Ok(values) };
        Ok(shares.f_mul(&values)?.f_sum_dim_intlist(1, false, None)?)
    }

    /// Keeps only the rows with these indices.
    pub fn select(self, rows: &[i64]) -> Result<Self> {
        let cells = Tensor::f_from_slice(rows)?.f_to_device(self.places.device())?;
        if let Some(shares) = &self.shares {
            let kept = shares.f_index_select(0, &cells)?;
            return self.averaged(kept);
        }
        Ok(match self.features {
            Features::Each(indices) => {
                Self { features: Features::Each(indices.f_index_select(0, &cells)?), ..self }
            }
            _ => Self { places: self.places.f_index_select(0, &cells)?, ..self },
        })
    }

    /// Sums a tensor of the view's shape within each cell, at each position: `[cell, input, position]`.
    pub fn sums_by_position(&self, values: &Tensor) -> Result<Tensor> {
        let values = if self.view.has_heads() { values.shallow_clone() } else { values.f_unsqueeze(1)? };
        let total = |values: &Tensor| values.f_sum_dim_intlist(3, false, Kind::Float);
        let each = match &self.features {
            Features::All => total(&values)?,
            Features::Among(indices) => total(&values.f_index_select(3, indices)?)?,
            Features::Each(indices) => values.f_index_select(3, indices)?.f_permute([3, 0, 1, 2])?,
        };
        Ok(each.f_where_scalarother(&self.places, 0.0)?.f_sum_dim_intlist(2, false, Kind::Double)?)
    }

    /// Sums a tensor within each cell, over all positions: `[row, input]`.
    pub fn sums(&self, values: &Tensor) -> Result<Tensor> {
        self.in_rows(self.sums_by_position(values)?.f_sum_dim_intlist(2, false, None)?)
    }

    /// The masks of the given cells, stacked along the input axis. `features` is the size of the view's last axis.
    pub fn masks(&self, cells: &Tensor, features: i64) -> Result<Tensor> {
        let flags = |indices: &Tensor| {
            let none = Tensor::f_zeros([indices.size()[0], features], (Kind::Bool, indices.device()))?;
            none.f_scatter_value(1, indices, 1)?.f_view([-1, 1, 1, 1, features])
        };
        let places = || self.places.f_index_select(0, cells)?.f_unsqueeze(4);
        let masks = match &self.features {
            Features::All => places()?,
            Features::Among(indices) => places()?.f_logical_and(&flags(&indices.f_unsqueeze(0)?)?)?,
            Features::Each(indices) => self
                .places
                .f_unsqueeze(4)?
                .f_logical_and(&flags(&indices.f_index_select(0, cells)?.f_unsqueeze(1)?)?)?,
        };
        let masks = masks.f_flatten(0, 1)?;
        Ok(if self.view.has_heads() { masks } else { masks.f_squeeze_dim(1)? })
    }

    /// In the view of a basis, what each of the given cells adds to the site: `[cell × input, position, width]`.
    /// `change` is the new values minus the old, `[input, position, value]`.
    pub fn shifts(&self, cells: &Tensor, change: &Tensor) -> Result<Tensor> {
        let (shifts, places) = match (&self.view, &self.features) {
            (View::Features(basis), Features::Each(indices)) => {
                let indices = indices.f_index_select(0, cells)?;
                let amounts = change.f_index_select(2, &indices)?.f_permute([2, 0, 1])?.f_unsqueeze(3)?;
                let directions =
                    basis.decoder()?.f_index_select(0, &indices)?.f_unsqueeze(1)?.f_unsqueeze(1)?;
                (amounts.f_mul(&directions)?, self.places.shallow_clone())
            }
            (View::Features(basis), Features::Among(indices)) => (
                change.f_index_select(2, indices)?.f_matmul(&basis.decoder()?.f_index_select(0, indices)?)?,
                self.places.f_index_select(0, cells)?,
            ),
            (View::Features(basis), Features::All) => {
                (basis.along_directions(change)?, self.places.f_index_select(0, cells)?)
            }
            _ => (change.shallow_clone(), self.places.f_index_select(0, cells)?),
        };
        Ok(shifts.f_where_scalarother(&places.f_transpose(2, 3)?, 0.0)?.f_flatten(0, 1)?)
    }

    /// One mask for all the cells together.
    pub fn union(self, features: i64) -> Result<Tensor> {
        let among = match self.features {
            Features::Each(indices) => Features::Among(indices),
            other => other,
        };
        let first = Tensor::f_zeros([1], (Kind::Int64, self.places.device()))?;
        Self { view: self.view, places: self.places.f_any_dim(0, true)?, features: among, shares: None }
            .masks(&first, features)
    }
}
