//! Which library multiplies the matrices of a pretrained model on a CPU.

use std::sync::LazyLock;

use tch::{Device, Kind, Tensor};

use data::Result;

/// Smaller matrices, which include those of every CPU preset, do not repay oneDNN's copies.
const LEAST_WEIGHTS: usize = 1 << 18;

/// MKL leaves half of a Zen 5's vector units idle, and is as fast as oneDNN elsewhere. The choice goes by the
/// processor, not by a timing, so that one machine always gives the same digits.
static USES_ONEDNN: LazyLock<bool> = LazyLock::new(|| match std::env::var("LEGO_INTERP_ONEDNN").as_deref() {
    Ok("1") => true,
    Ok("0") => false,
    #[cfg(target_arch = "x86_64")]
    _ => is_x86_feature_detected!("avx512vp2intersect") && is_x86_feature_detected!("sse4a"),
    #[cfg(not(target_arch = "x86_64"))]
    _ => false,
});

/// Whether products with this matrix go to oneDNN. A bfloat16 product reaches it by itself.
pub(super) fn prefers_onednn(weight: &Tensor) -> bool {
    *USES_ONEDNN
        && weight.device() == Device::Cpu
        && weight.kind() == Kind::Float
        && weight.numel() >= LEAST_WEIGHTS
}

/// `x` times the transpose of `weight`, plus `bias`. Unless `is_tuned`, a product with a gradient stays with MKL, on
/// whose last bits released runs depend.
pub(super) fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>, is_tuned: bool) -> Result<Tensor> {
    if prefers_onednn(weight) && (is_tuned || !x.requires_grad() && !weight.requires_grad()) {
        return Ok(x.f_to_mkldnn(None)?.f_mkldnn_linear(weight, bias)?.f_to_dense(None, true)?);
    }
    Ok(x.f_linear(weight, bias)?)
}

/// Where a product goes: an f32 matrix, which may be a part of a larger one.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Overwrite(&'a Tensor),
    AddTo(&'a Tensor),
}

impl Destination<'_> {
    pub fn put(self, values: &Tensor) -> Result<()> {
        match self {
            Self::Overwrite(sum) => sum.shallow_clone().f_copy_(values)?,
            Self::AddTo(sum) => drop(sum.shallow_clone().f_add_(values)?),
        }
        Ok(())
    }

    fn put_product(self, left: &Tensor, right: &Tensor) -> Result<()> {
        match self {
            _ if left.kind() != Kind::Float => self.put(&left.f_mm(right)?)?,
            Self::Overwrite(sum) => drop(left.f_mm_out(sum, right)?),
            Self::AddTo(sum) => drop(sum.shallow_clone().f_addmm_(left, right)?),
        }
        Ok(())
    }
}

// The three products of a linear map, for a gradient that is taken by hand. `x` is `[row, in]`, `weight` is
// `[out, in]` and `slopes` is `[row, out]`, all in one number format.

pub fn outputs(x: &Tensor, weight: &Tensor, to: Destination<'_>) -> Result<()> {
    if prefers_onednn(weight) {
        to.put(&linear(x, weight, None, true)?)
    } else {
        to.put_product(x, &weight.f_tr()?)
    }
}

pub fn input_gradient(slopes: &Tensor, weight: &Tensor, to: Destination<'_>) -> Result<()> {
    if !prefers_onednn(weight) {
        return to.put_product(slopes, weight);
    }
    let size = [slopes.size2()?.0, weight.size2()?.1];
    to.put(
        &Tensor::f_mkldnn_linear_backward_input(size, &slopes.f_to_mkldnn(None)?, weight)?
            .f_to_dense(None, true)?,
    )
}

pub fn weight_gradient(slopes: &Tensor, x: &Tensor, weight: &Tensor, to: Destination<'_>) -> Result<()> {
    if !prefers_onednn(weight) {
        return to.put_product(&slopes.f_tr()?, x);
    }
    to.put(
        &x.f_to_mkldnn(None)?.f_mkldnn_linear_backward_weights(&slopes.f_to_mkldnn(None)?, weight, false)?.0,
    )
}
