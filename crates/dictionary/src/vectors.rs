//! Activations as the rows of a matrix, and their scaling to a mean of 0 and a total variance of 1.

use tch::{Kind, Tensor};

use data::Result;
use kernels::sparse_coder::WIDTH_MULTIPLE;

/// The width of a row, once zeros pad it for the kernels. The weights that meet those zeros stay 0.
pub(crate) fn padded(width: usize) -> i64 {
    width.next_multiple_of(WIDTH_MULTIPLE) as i64
}

/// One row for each token, at the one site of an autoencoder or the two of a transcoder.
#[derive(Debug)]
pub struct Vectors {
    /// `[token, padded width]`, for each site.
    pub(crate) matrices: Vec<Tensor>,
    /// The widths of the inputs and of the targets, without padding.
    pub(crate) widths: [usize; 2],
}

impl Vectors {
    /// From `[token, width]`. Without targets, the inputs are reconstructed.
    pub fn new(inputs: &Tensor, targets: Option<&Tensor>) -> Result<Self> {
        let widths = [inputs.size2()?.1 as usize, targets.unwrap_or(inputs).size2()?.1 as usize];
        let pad = |(rows, width): (&Tensor, usize)| {
            Ok(rows.f_constant_pad_nd([0, padded(width) - width as i64])?.f_contiguous()?)
        };
        let matrices = [inputs].into_iter().chain(targets).zip(widths).map(pad).collect::<Result<_>>()?;
        Ok(Self { matrices, widths })
    }

    pub(crate) fn inputs(&self) -> &Tensor {
        &self.matrices[0]
    }

    pub(crate) fn targets(&self) -> &Tensor {
        &self.matrices[self.matrices.len() - 1]
    }

    pub(crate) fn is_transcoder(&self) -> bool {
        self.matrices.len() > 1
    }

    pub(crate) fn count(&self) -> usize {
        self.inputs().size()[0] as usize
    }

    pub fn select(&self, tokens: &[i64]) -> Result<Self> {
        let tokens = Tensor::f_from_slice(tokens)?.f_to_device(self.inputs().device())?;
        let select = |rows: &Tensor| Ok(rows.f_index_select(0, &tokens)?);
        Ok(Self { matrices: self.matrices.iter().map(select).collect::<Result<_>>()?, widths: self.widths })
    }
}

/// The mean of one site's vectors, and their root mean square distance from it.
#[derive(Debug)]
pub(crate) struct Scaling {
    /// `[padded width]`.
    pub mean: Tensor,
    pub spread: f64,
}

impl Scaling {
    pub fn of(rows: &Tensor) -> Result<Self> {
        /// Each piece is copied, so the pieces are small.
        const PIECE: i64 = 1024;
        let (mean, mut squares) = (rows.f_mean_dim(0, false, None)?, 0.0);
        for piece in rows.f_split(PIECE, 0)? {
            squares += piece.f_sub(&mean)?.f_square_()?.f_sum(Kind::Double)?.f_double_value(&[])?;
        }
        Ok(Self { mean, spread: (squares / rows.size2()?.0 as f64).sqrt() })
    }

    /// Whether the vectors differ by more than rounding.
    pub fn varies(&self) -> Result<bool> {
        Ok(self.spread > 1e-4 * self.mean.f_norm()?.f_double_value(&[])?)
    }

    pub fn apply(&self, rows: &mut Tensor) -> Result<()> {
        Ok(rows.f_sub_(&self.mean)?.f_div_scalar_(self.spread).map(drop)?)
    }
}
