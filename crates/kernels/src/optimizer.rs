//! Clipping and the update, each in one pass over the flat weights.

use super::{
    dispatch::{in_parallel, on_chosen_instructions},
    norm::dot,
    simd::{Isa, kernel},
};
use crate::{Optimizer, OptimizerState, UpdateRule, rule};
use data::Result;
use model::convert::host_values;

/// A thread is worth starting for this many weights.
const LEAST_SHARE: usize = 1 << 18;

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

kernel! {
    /// Summed in pieces, so that rounding does not grow with the size of the model.
    fn add_squares(simd, values: &[f32], squares: &mut f64) {
        let (vectors, rest) = S::as_simd_f32s(values);
        *squares = rest.iter().map(|&value| f64::from(value * value)).sum();
        for piece in vectors.chunks(1024) {
            *squares += f64::from(simd.reduce_sum_f32s(dot(simd, piece, piece)));
        }
    }
}

/// What all weights share in one update.
#[derive(Clone, Copy)]
struct Update {
    rule: UpdateRule,
    rate: f64,
    step: u64,
    /// The factor by which clipping scales the gradient.
    shrink: f32,
}

kernel! {
    /// `first` and `second` are the running averages, of which a rule may use neither, the first or both.
    fn apply(_simd, update: Update, gradient: &[f32], first: &mut [f32], second: &mut [f32], weights: &mut [f32]) {
        let Update { rule, rate, step, shrink } = update;
        let keep = (1.0 - rate * rule.weight_decay) as f32;
        let pairs = weights.iter_mut().zip(gradient);
        match rule.optimizer {
            Optimizer::Sgd => {
                for (weight, slope) in pairs {
                    *weight = keep * *weight - rate as f32 * (shrink * slope);
                }
            }
            Optimizer::Momentum => {
                for ((weight, slope), speed) in pairs.zip(first) {
                    *speed = flushed(rule::MOMENTUM as f32 * *speed + shrink * slope);
                    *weight = keep * *weight - rate as f32 * *speed;
                }
            }
            Optimizer::Rmsprop => {
                for ((weight, slope), square) in pairs.zip(first) {
                    let slope = shrink * slope;
                    let root = update_average(square, slope * slope, rule::SMOOTHING).sqrt() + rule::EPSILON as f32;
                    *weight = keep * *weight - rate as f32 * slope / root;
                }
            }
            Optimizer::Adam => {
                let (of_mean, of_root) = rule.corrections(step);
                let (size, epsilon) = ((rate * of_root / of_mean) as f32, (rule::EPSILON * of_root) as f32);
                for ((weight, slope), (mean, square)) in pairs.zip(first.iter_mut().zip(second)) {
                    let slope = shrink * slope;
                    let root = update_average(square, slope * slope, rule.betas[1]).sqrt() + epsilon;
                    *weight = keep * *weight - size * update_average(mean, slope, rule.betas[0]) / root;
                }
            }
        }
    }
}

pub(super) fn update<S: Isa>(
    simd: S,
    threads: usize,
    (rule, rate): (UpdateRule, f64),
    gradient: &[f32],
    state: &mut OptimizerState,
    weights: &mut [f32],
) -> Result<()> {
    state.begin_step()?;
    let share = gradient.len().div_ceil(threads).max(LEAST_SHARE);
    let mut update = Update { rule, rate, step: state.steps, shrink: 1.0 };
    if rule.clip > 0.0 {
        let mut squares = vec![0.0; threads];
        in_parallel(gradient.chunks(share).zip(&mut squares), |(part, sum)| add_squares(simd, part, sum));
        let norm = squares.iter().sum::<f64>().sqrt();
        update.shrink = (rule.clip / (norm + rule::CLIP_EPSILON)).clamp(0.0, 1.0) as f32;
    }
    let moments = host_values(&mut state.moments)?;
    let (first, second) = moments.split_at_mut(gradient.len().min(moments.len()));
    let [mut first, mut second] = [first, second].map(|averages| averages.chunks_mut(share));
    let parts = gradient.chunks(share).zip(weights.chunks_mut(share));
    let jobs = parts.map(|part| (part, first.next().unwrap_or_default(), second.next().unwrap_or_default()));
    in_parallel(jobs, |((gradient, weights), first, second)| {
        apply(simd, update, gradient, first, second, weights)
    });
    Ok(())
}

/// Clips the gradient and takes one step of the optimiser, on weights in main memory.
pub fn update_on_host(
    threads: usize,
    step: (UpdateRule, f64),
    gradient: &[f32],
    state: &mut OptimizerState,
    weights: &mut [f32],
) -> Result<()> {
    on_chosen_instructions!(simd => update(simd, threads, step, gradient, state, weights))
}
