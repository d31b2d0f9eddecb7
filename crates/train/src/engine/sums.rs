//! The gradient while a step sums it. The first term overwrites a parameter's part, which saves clearing it.

use tch::{Device, Tensor};

use data::Result;
use model::{Trainable, matmul::Destination};

pub(super) struct Sums<'a> {
    weights: &'a Trainable,
    parts: Vec<Tensor>,
    is_begun: Vec<bool>,
}

/// One parameter's part of the gradient, all of which is about to get a term.
pub(super) struct Sum<'a> {
    pub part: &'a Tensor,
    is_begun: bool,
}

impl Sum<'_> {
    /// Where the term goes for `rows`, which are all or some of the part's.
    pub fn destination<'r>(&self, rows: &'r Tensor) -> Destination<'r> {
        if self.is_begun { Destination::AddTo(rows) } else { Destination::Overwrite(rows) }
    }

    /// The part, with zeros in place of what an earlier step left.
    fn cleared(&self) -> Result<Tensor> {
        let mut part = self.part.shallow_clone();
        Ok(if self.is_begun { part } else { part.f_zero_()? })
    }
}

impl<'a> Sums<'a> {
    pub fn new(weights: &'a Trainable, gradient: &Tensor) -> Result<Self> {
        Ok(Self {
            weights,
            parts: weights.views(gradient)?,
            is_begun: vec![false; weights.parameters().len()],
        })
    }

    /// The sum of the parameter with this name; `None` if it is frozen.
    pub fn begin(&mut self, name: &str) -> Option<Sum<'_>> {
        let index = self.weights.index_of(name)?;
        Some(Sum { part: &self.parts[index], is_begun: std::mem::replace(&mut self.is_begun[index], true) })
    }

    pub fn add(&mut self, name: &str, term: &Tensor) -> Result<()> {
        self.begin(name).map_or(Ok(()), |sum| sum.destination(sum.part).put(term))
    }

    /// Adds each of `terms` to the row of a table that `rows` names.
    pub fn add_to_rows(&mut self, name: &str, rows: &Tensor, terms: &Tensor) -> Result<()> {
        let Some(mut table) = self.begin(name).map(|sum| sum.cleared()).transpose()? else { return Ok(()) };
        // On each device, this is the operation that adds the terms of a repeated row in a fixed order.
        drop(match table.device() {
            Device::Cpu => table.f_index_add_(0, rows, terms)?,
            _ => table.f_index_put_(&[Some(rows)], terms, true)?,
        });
        Ok(())
    }

    /// Clears the parts that got no term.
    pub fn finish(self) -> Result<()> {
        self.parts
            .iter()
            .zip(self.is_begun)
            .try_for_each(|(part, is_begun)| Sum { part, is_begun }.cleared().map(drop))
    }
}
