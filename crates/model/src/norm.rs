//! LayerNorm and RMSNorm.

use tch::Tensor;

use super::{Backward, NamedTensor};
use data::Result;

/// A norm over the last axis.
#[derive(Clone, Debug)]
pub struct Norm {
    /// As it is stored and trained. Multiply by [`Norm::gain`] instead.
    pub weight: NamedTensor,
    pub bias: Option<NamedTensor>,
    pub epsilon: f64,
    /// LayerNorm subtracts the mean, and RMSNorm does not.
    pub is_centred: bool,
    /// Whether the gain is one plus the weight, as in Gemma.
    pub adds_one: bool,
}

impl Norm {
    pub fn layer(weight: NamedTensor, bias: Option<NamedTensor>, epsilon: f64) -> Self {
        Self { weight, bias, epsilon, is_centred: true, adds_one: false }
    }

    pub fn rms(weight: NamedTensor, epsilon: f64) -> Self {
        Self { is_centred: false, ..Self::layer(weight, None, epsilon) }
    }

    pub fn width(&self) -> i64 {
        self.weight.size()[0]
    }

    /// The factor on each normalized feature.
    pub fn gain(&self) -> Result<Tensor> {
        Ok(if self.adds_one { self.weight.f_add_scalar(1.0)? } else { self.weight.shallow_clone() })
    }

    /// `x` without its mean, if this norm subtracts the mean.
    pub fn centred(&self, x: &Tensor) -> Result<Tensor> {
        Ok(if self.is_centred { x.f_sub(&x.f_mean_dim(-1, true, None)?)? } else { x.shallow_clone() })
    }

    /// The square of what the norm divides a [centred](Norm::centred) input by, `[…, 1]`.
    pub fn variance(&self, centred: &Tensor) -> Result<Tensor> {
        Ok(centred.f_square()?.f_mean_dim(-1, true, None)?.f_add_scalar(self.epsilon)?)
    }

    /// Applies the gain and the bias.
    pub(super) fn affine(&self, normalized: &Tensor) -> Result<Tensor> {
        Ok(self.bias.iter().try_fold(normalized.f_mul(&self.gain()?)?, |sum, bias| sum.f_add(bias))?)
    }

    pub fn apply(&self, x: &Tensor, backward: Backward) -> Result<Tensor> {
        let detach_norm_scale = backward == Backward::Relevance;
        if self.is_centred && !detach_norm_scale {
            let (gain, bias) = (self.gain()?, self.bias.as_deref());
            return Ok(x.f_layer_norm([self.width()], Some(&gain), bias, self.epsilon, false)?);
        }
        self.affine(&self.normalized(x, backward)?)
    }

    /// The norm's output before its gain and bias.
    pub fn normalized(&self, x: &Tensor, backward: Backward) -> Result<Tensor> {
        let centred = self.centred(x)?;
        let scale = self.variance(&centred)?.f_rsqrt()?;
        Ok(centred.f_mul(&if backward == Backward::Relevance { scale.f_detach()? } else { scale })?)
    }

    /// `x` after a norm, or as it is if there is none.
    pub fn apply_any(norm: Option<&Self>, x: &Tensor, backward: Backward) -> Result<Tensor> {
        norm.map_or_else(|| Ok(x.shallow_clone()), |norm| norm.apply(x, backward))
    }

    /// What becomes of directions, `[…, width]`, in this norm if its scale is held at 1.
    pub fn carry(&self, directions: &Tensor) -> Result<Tensor> {
        Ok(self.centred(directions)?.f_mul(&self.gain()?)?)
    }
}
