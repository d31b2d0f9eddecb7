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

/// `x` times the transpose of `weight`, plus `bias`. A bfloat16 product reaches oneDNN by itself.
pub(super) fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let is_plain = x.device() == Device::Cpu && x.kind() == Kind::Float && !x.requires_grad();
    if *USES_ONEDNN && is_plain && !weight.requires_grad() && weight.numel() >= LEAST_WEIGHTS {
        return Ok(x.f_to_mkldnn(None)?.f_mkldnn_linear(weight, bias)?.f_to_dense(None, false)?);
    }
    Ok(x.f_linear(weight, bias)?)
}
