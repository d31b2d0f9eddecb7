//! Which code multiplies the matrices of a pretrained model on a CPU.

use std::sync::LazyLock;

use cpu::{InstructionSet, LinearMap};
use tch::{Device, Kind, Tensor};

use super::libtorch::record_widened_product;
use data::Result;

/// Smaller matrices, which include those of every CPU preset, do not repay oneDNN's copies.
const LEAST_WEIGHTS: usize = 1 << 18;

/// A half-precision matrix is widened this many weights at a time. A product of few rows spends its time on reading,
/// so its blocks stay in a core's cache.
const BLOCK_WEIGHTS: i64 = 1 << 22;
const CACHED_BLOCK_WEIGHTS: i64 = 1 << 18;
const FEW_ROWS: i64 = 64;

/// Our own kernel repays its packing from this size on, which is that of one head's matrices in GPT-2.
const LEAST_OWN_WEIGHTS: usize = 3 << 14;

/// Whether the user has chosen oneDNN or MKL for all products.
static CHOSE_ONEDNN: LazyLock<Option<bool>> =
    LazyLock::new(|| match std::env::var("LEGO_INTERP_ONEDNN").as_deref() {
        Ok("1") => Some(true),
        Ok("0") => Some(false),
        _ => None,
    });

/// MKL leaves half of a Zen 5's vector units idle, and is as fast as oneDNN elsewhere. The choice goes by the
/// processor, not by a timing, so that one machine always gives the same digits.
static USES_ONEDNN: LazyLock<bool> = LazyLock::new(|| match *CHOSE_ONEDNN {
    Some(choice) => choice,
    #[cfg(target_arch = "x86_64")]
    None => is_x86_feature_detected!("avx512vp2intersect") && is_x86_feature_detected!("sse4a"),
    #[cfg(not(target_arch = "x86_64"))]
    None => false,
});

/// A product by our own kernel, where that is the fastest and no gradient is needed.
pub(super) fn own_product(map: LinearMap<'_>, x: &Tensor) -> Result<Option<Tensor>> {
    if map.weight.numel() < LEAST_OWN_WEIGHTS
        || CHOSE_ONEDNN.is_some()
        || map.rounds_input && has_matrix_unit()
    {
        return Ok(None);
    }
    match InstructionSet::chosen() {
        set @ (InstructionSet::Avx512 | InstructionSet::Avx2) => map.apply(set, x),
        _ => Ok(None),
    }
}

/// Intel's AMX, on which oneDNN multiplies bfloat16 several times as fast as vector instructions can.
fn has_matrix_unit() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        static HAS_AMX: LazyLock<bool> =
            LazyLock::new(|| std::arch::x86_64::__cpuid_count(7, 0).edx >> 22 & 1 == 1);
        *HAS_AMX
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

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
    if weight.kind() != x.kind() {
        return widened_linear(x, weight, bias);
    } else if prefers_onednn(weight) && (is_tuned || !x.requires_grad() && !weight.requires_grad()) {
        return Ok(x.f_to_mkldnn(None)?.f_mkldnn_linear(weight, bias)?.f_to_dense(None, true)?);
    }
    Ok(x.f_linear(weight, bias)?)
}

/// [`linear`] in the number format of `x`, for a matrix that is stored in a shorter one. Neither this nor the backward
/// pass holds more than one widened block.
fn widened_linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    if weight.requires_grad() || bias.is_some_and(Tensor::requires_grad) {
        return linear(x, &weight.f_to_kind(x.kind())?, bias, false);
    }
    let ((outputs, inputs), values) = (weight.size2()?, x.f_detach()?);
    let block_rows = |weights: i64| (weights / inputs / 16).max(1) * 16;
    let map = LinearMap { weight, bias, activation: None, rounds_input: false };
    if let Some(product) = own_product(map, &values)? {
        record_widened_product(&product, x, weight, block_rows(BLOCK_WEIGHTS))?;
        return Ok(product);
    }
    let is_cached = x.device() == Device::Cpu && x.numel() as i64 <= FEW_ROWS * inputs;
    let block_rows = block_rows(if is_cached { CACHED_BLOCK_WEIGHTS } else { BLOCK_WEIGHTS });
    let product = Tensor::f_empty([&x.size()[..x.dim() - 1], &[outputs]].concat(), (x.kind(), x.device()))?;
    for first in (0..outputs).step_by(block_rows as usize) {
        let block = |whole: &Tensor, axis| whole.f_slice(axis, first, first + block_rows, 1);
        let (rows, bias) =
            (block(weight, 0)?.f_to_kind(x.kind())?, bias.map(|bias| block(bias, 0)).transpose()?);
        block(&product, -1)?.f_copy_(&linear(&values, &rows, bias.as_ref(), false)?)?;
    }
    record_widened_product(&product, x, weight, block_rows)?;
    Ok(product)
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
// `[out, in]` and `slopes` is `[row, out]`, all in one number format; `outputs` also widens a shorter `weight`.

pub fn outputs(x: &Tensor, weight: &Tensor, to: Destination<'_>) -> Result<()> {
    if prefers_onednn(weight) || weight.kind() != x.kind() {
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
