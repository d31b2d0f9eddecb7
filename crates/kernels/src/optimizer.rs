//! Clipping and the update, each in one pass over the flat weights.

use super::{
    norm::dot,
    simd::{Isa, kernel},
};
use crate::{Optimizer, OptimizerState, UpdateRule, rule};

/// The running average of a weight that gets no gradient would decay into slow denormal numbers.
#[inline(always)]
fn flushed(value: f32) -> f32 {
    if value.abs() < 1e-30 { 0.0 } else { value }
}

#[inline(always)]
fn update_average(average: &mut f32, value: f32, keep: f64) -> f32 {
    *average = flushed(*average + (1.0 - keep) as f32 * (value - *average));
    *average
}

/// Summed in pieces, so that rounding does not grow with the size of the model.
#[inline(always)]
fn norm<S: Isa>(simd: S, values: &[f32]) -> f64 {
    let (vectors, rest) = S::as_simd_f32s(values);
    let mut squares: f64 = rest.iter().map(|&value| f64::from(value * value)).sum();
    for piece in vectors.chunks(1024) {
        squares += f64::from(simd.reduce_sum_f32s(dot(simd, piece, piece)));
    }
    squares.sqrt()
}

kernel! {
    pub(super) fn update(
        simd,
        rule: UpdateRule,
        rate: f64,
        gradient: &[f32],
        state: &mut OptimizerState,
        weights: &mut [f32],
    ) {
        state.steps += 1;
        let mut shrink = 1.0;
        if rule.clip > 0.0 {
            shrink = (rule.clip / (norm(simd, gradient) + rule::CLIP_EPSILON)).clamp(0.0, 1.0) as f32;
        }
        let keep = (1.0 - rate * rule.weight_decay) as f32;
        let pairs = weights.iter_mut().zip(gradient);
        match rule.optimizer {
            Optimizer::Sgd => {
                for (weight, slope) in pairs {
                    *weight = keep * *weight - rate as f32 * (shrink * slope);
                }
            }
            Optimizer::Momentum => {
                for ((weight, slope), speed) in pairs.zip(&mut state.moments) {
                    *speed = flushed(rule::MOMENTUM as f32 * *speed + shrink * slope);
                    *weight = keep * *weight - rate as f32 * *speed;
                }
            }
            Optimizer::Rmsprop => {
                for ((weight, slope), square) in pairs.zip(&mut state.moments) {
                    let slope = shrink * slope;
                    let root = update_average(square, slope * slope, rule::SMOOTHING).sqrt() + rule::EPSILON as f32;
                    *weight = keep * *weight - rate as f32 * slope / root;
                }
            }
            Optimizer::Adam => {
                let (first, second) = rule::corrections(state.steps);
                let (size, epsilon) = ((rate * second / first) as f32, (rule::EPSILON * second) as f32);
                let (means, squares) = state.moments.split_at_mut(gradient.len());
                for ((weight, slope), (mean, square)) in pairs.zip(means.iter_mut().zip(squares)) {
                    let slope = shrink * slope;
                    let root = update_average(square, slope * slope, rule::BETA2).sqrt() + epsilon;
                    *weight = keep * *weight - size * update_average(mean, slope, rule::BETA1) / root;
                }
            }
        }
    }
}
