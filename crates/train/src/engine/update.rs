//! Clipping and the optimiser's step, in tensor operations.

use tch::{Device, Tensor};

use data::Result;
use kernels::{Optimizer, OptimizerState, UpdateRule, rule};

/// A GPU updates this many weights at a time, so that the intermediate values are no whole copies of a large model.
const GPU_WEIGHTS: i64 = 1 << 25;

/// One step on flat weights, on any device.
pub fn update(
    (rule, rate): (UpdateRule, f64),
    gradient: &Tensor,
    state: &mut OptimizerState,
    values: &Tensor,
) -> Result<()> {
    state.begin_step()?;
    let shrink = || {
        let norm = gradient.f_norm()?.f_add_scalar(rule::CLIP_EPSILON)?;
        norm.f_reciprocal()?.f_mul_scalar(rule.clip)?.f_clamp_max(1.0)
    };
    let shrink = (rule.clip > 0.0).then(shrink).transpose()?;
    let count = values.size1()?;
    let size = if values.device() == Device::Cpu { count } else { GPU_WEIGHTS };
    for first in (0..count).step_by(size as usize) {
        let part = |all: &Tensor, index: i64| all.f_narrow(0, index * count + first, size.min(count - first));
        let gradient =
            shrink.iter().try_fold(part(gradient, 0)?, |gradient, shrink| gradient.f_mul(shrink))?;
        let (mut values, moment) = (part(values, 0)?, |index| part(&state.moments, index));
        let root_mean_square =
            |index, keep: f64| moment(index)?.f_lerp_(&gradient.f_square()?, 1.0 - keep)?.f_sqrt();
        if rule.weight_decay > 0.0 {
            drop(values.f_mul_scalar_(1.0 - rate * rule.weight_decay)?);
        }
        let change = match rule.optimizer {
            Optimizer::Sgd => gradient.f_mul_scalar(rate)?,
            Optimizer::Momentum => {
                moment(0)?.f_mul_scalar_(rule::MOMENTUM)?.f_add_(&gradient)?.f_mul_scalar(rate)?
            }
            Optimizer::Rmsprop => {
                let root = root_mean_square(0, rule::SMOOTHING)?.f_add_scalar_(rule::EPSILON)?;
                gradient.f_div(&root)?.f_mul_scalar_(rate)?
            }
            Optimizer::Adam => {
                let (of_mean, of_root) = rule.corrections(state.steps);
                let mean = moment(0)?.f_lerp_(&gradient, 1.0 - rule.betas[0])?;
                let root = root_mean_square(1, rule.betas[1])?.f_add_scalar_(rule::EPSILON * of_root)?;
                mean.f_div(&root)?.f_mul_scalar_(rate * of_root / of_mean)?
            }
        };
        drop(values.f_sub_(&change)?);
    }
    Ok(())
}
