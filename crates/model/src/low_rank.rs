//! LoRA (Hu et al., arXiv 2106.09685) while it is trained: two thin factors beside a frozen matrix.

use tch::Tensor;

use super::{Linear, Model, NamedTensor};
use data::Result;

/// Adds `scale × b × a` to a matrix. Queries, keys and values that a file holds as one matrix share their `a`.
#[derive(Clone, Debug)]
pub struct LowRank {
    /// `[rank, in]`.
    pub a: NamedTensor,
    /// `[out, rank]`.
    pub b: NamedTensor,
    pub scale: f64,
}

impl LowRank {
    pub(super) fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let thin = x.f_to_kind(self.a.kind())?.f_linear(&self.a, None::<Tensor>)?.f_mul_scalar(self.scale)?;
        Ok(thin.f_linear(&self.b, None::<Tensor>)?.f_to_kind(x.kind())?)
    }
}

impl Linear {
    /// The same map with any LoRA added into its matrix.
    pub fn merged(&self) -> Result<Self> {
        let Some(LowRank { a, b, scale }) = &self.low_rank else { return Ok(self.clone()) };
        let weight = self.weight.f_to_kind(a.kind())?.f_addmm(&b.f_mul_scalar(*scale)?, a)?;
        Ok(Self::new(self.weight.with_values(weight), self.bias.clone()))
    }
}

impl Model {
    /// The same model with any LoRA added into its matrices. Only those matrices are copied.
    pub fn merged(&self) -> Result<Self> {
        let mut model = self.clone();
        for matrix in model.blocks.iter_mut().flat_map(|block| block.matrices_mut()) {
            *matrix = matrix.merged()?;
        }
        Ok(model)
    }
}
