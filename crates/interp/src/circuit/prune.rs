//! Edge pruning. Attribution scores each edge with all others in place, whereas pruning finds edges that work together.
//!
//! Each edge gets a weight from 0 to 1, and the weights sum to the circuit's size. Gradient descent brings the weighted
//! model's predictions near the clean run's, while the weights are pushed towards 0 and 1.

use rand::RngExt;
use tch::{Kind, Tensor};

use super::{batch::Batch, graph::Link, pass::Edges};
use data::{
    Result,
    random::{Purpose, stream},
};

/// How many of the highest-scoring edges compete, for each that is kept.
pub(super) const CANDIDATES: usize = 6;
/// The constants below were tuned on GPT-2, with pairs of other seeds than those that the manual reports on.
const STEPS: u64 = 160;
const LEARNING_RATE: f64 = 0.25;
/// The weight of the objective's squared error in the loss; KL has weight 1.
const OBJECTIVE_WEIGHT: f64 = 0.3;
/// An edge's logit starts at this times the logarithm of its score.
const INITIAL_SCALE: f64 = 1.5;
/// The factor by which the sigmoid is steeper at the end than at the start.
const FINAL_STEEPNESS: f64 = 3.0;

/// Weights that rise with `logits` and sum to `size`. The gradient leaves that sum as it is.
fn weights(logits: &Tensor, size: usize) -> Result<Tensor> {
    let values = Vec::<f64>::try_from(logits.f_detach()?)?;
    let total = |shift: f64| values.iter().map(|value| 1.0 / (1.0 + (shift - value).exp())).sum::<f64>();
    let reach = values.iter().fold(0.0, |reach: f64, value| reach.max(value.abs())) + 30.0;
    let halve = |(low, high): (f64, f64), _| match low.midpoint(high) {
        middle if total(middle) > size as f64 => (middle, high),
        middle => (low, middle),
    };
    let shifted = logits.f_sub_scalar((0..50).fold((-reach, reach), halve).0)?;
    let held = shifted.f_detach()?.f_sigmoid()?;
    let slopes = held.f_sub(&held.f_square()?)?.f_add_scalar(1e-12)?;
    let drift = logits.f_dot(&slopes)?.f_div(&slopes.f_sum(None)?)?;
    Ok(shifted.f_sub(&drift.f_sub(&drift.f_detach()?)?)?.f_sigmoid()?)
}

/// `candidates`, with their scores, in the order in which a circuit of `size` edges should take them.
pub(super) fn rerank(
    batches: &[Batch<'_>],
    candidates: &[(Link, f64)],
    (size, seed): (usize, u64),
    progress: &dyn Fn(f64),
) -> Result<Vec<Link>> {
    let (links, device) = (Vec::from_iter(candidates.iter().map(|edge| edge.0)), batches[0].model.device());
    let tensor =
        |values: Vec<f64>| Tensor::f_from_slice(&values)?.f_to_kind(Kind::Float)?.f_to_device(device);
    let mut logits =
        tensor(candidates.iter().map(|edge| edge.1.abs().max(1e-12).ln() * INITIAL_SCALE).collect())?;

    // Both terms of the loss are 1 for the empty circuit.
    let errors = |batch: &Batch<'_>, states: &Tensor| -> Result<[Tensor; 2]> {
        let missed = batch.scorer.score(states)?.f_sub(&batch.scores[0])?;
        Ok([batch.divergence.score(states)?.f_mean(None)?, missed.f_square()?.f_mean(None)?])
    };
    let mut scales = [1e-12; 2];
    for batch in batches {
        for (scale, error) in scales.iter_mut().zip(errors(batch, &batch.rewired(Edges::Kept, &[], None)?)?) {
            *scale += error.f_double_value(&[])? / batches.len() as f64;
        }
    }

    let (mut momentum, mut mean_square) = (logits.f_zeros_like()?, logits.f_zeros_like()?);
    for (step, batch) in (0..STEPS).zip(batches.iter().cycle()) {
        let (done, mut random) = (step as f64 / STEPS as f64, stream(seed, Purpose::Pruning, [step, 0]));
        // Logistic noise keeps a half-open edge from passing for an open one.
        let noise =
            links.iter().map(|_| random.random_range(1e-4..1.0 - 1e-4)).map(|u: f64| (u / (1.0 - u)).ln());
        let leaf = logits.f_detach()?.f_set_requires_grad(true)?;
        let gates = weights(
            &leaf.f_add(&tensor(noise.collect())?)?.f_mul_scalar(1.0 + (FINAL_STEEPNESS - 1.0) * done)?,
            size,
        )?;
        let [divergence, missed] = errors(batch, &batch.rewired(Edges::Kept, &links, Some(&gates))?)?;
        let loss =
            divergence.f_div_scalar(scales[0])?.f_add(&missed.f_div_scalar(scales[1] / OBJECTIVE_WEIGHT)?)?;
        let gradient = &Tensor::f_run_backward(&[loss], &[&leaf], false, false)?[0];

        // Adam.
        momentum = momentum.f_lerp(gradient, 0.2)?;
        mean_square = mean_square.f_lerp(&gradient.f_square()?, 0.05)?;
        let unbiased = |mean: &Tensor, kept: f64| mean.f_div_scalar(1.0 - kept.powi(step as i32 + 1));
        let direction =
            unbiased(&momentum, 0.8)?.f_div(&unbiased(&mean_square, 0.95)?.f_sqrt()?.f_add_scalar(1e-9)?)?;
        logits = logits.f_sub(&direction.f_mul_scalar(LEARNING_RATE)?)?;
        progress(done);
    }
    let order = Vec::<i64>::try_from(logits.f_argsort_stable(true, 0, true)?)?;
    Ok(order.into_iter().map(|index| links[index as usize]).collect())
}
