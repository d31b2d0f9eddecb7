//! Multinomial logistic regression with an L2 penalty, solved by L-BFGS.

use std::collections::VecDeque;

use tch::Tensor;

use data::{Result, interrupt};

const HISTORY: usize = 10;
const MAX_ITERATIONS: usize = 1000;
const MAX_HALVINGS: usize = 40;
/// The search ends when no derivative of the loss, for each example, is larger.
const TOLERANCE: f64 = 1e-6;

/// Fits several problems on the same features, `[example, feature]`. `targets`, `[problem, example, class]`, has each
/// example's weight at its class, and `is_used`, `[problem, 1, feature]`, is 1 at the features that a problem may use.
/// Returns the weights, `[problem, class, feature]`, and the biases, `[problem, class]`, which have no penalty.
pub(super) fn fit(features: &Tensor, targets: &Tensor, is_used: &Tensor) -> Result<[Tensor; 2]> {
    let ((problems, examples, classes), width) = (targets.size3()?, features.size2()?.1);
    let with_bias = |tensor: &Tensor, value: f64| tensor.f_pad([0, 1], "constant", value);
    // Two classes' weights are each half of the single vector that binary regression penalises.
    let penalty = with_bias(&is_used.f_mul_scalar(if classes == 2 { 2.0 } else { 1.0 })?, 0.0)?;
    let (features, is_free) = (with_bias(features, 1.0)?, with_bias(is_used, 1.0)?);
    let targets = targets.f_transpose(1, 2)?.f_contiguous()?; // [problem, class, example]
    let example_weights = targets.f_sum_dim_intlist(1, true, None)?;
    let loss = |point: &Tensor| {
        let (predicted, pull) =
            (point.f_matmul(&features.f_tr()?)?.f_log_softmax(1, None)?, point.f_mul(&penalty)?);
        let errors = predicted.f_exp()?.f_mul(&example_weights)?.f_sub(&targets)?;
        let gradient = errors.f_matmul(&features)?.f_mul(&is_free)?.f_add(&pull)?;
        Ok((dot(point, &pull)? / 2.0 - dot(&predicted, &targets)?, gradient))
    };
    let start = features.f_new_zeros([problems, classes, width + 1], (features.kind(), features.device()))?;
    let found = minimise(start, loss, TOLERANCE * examples as f64)?;
    Ok([found.f_narrow(2, 0, width)?, found.f_select(2, width)?])
}

fn dot(first: &Tensor, second: &Tensor) -> Result<f64> {
    Ok(first.f_reshape(-1)?.f_dot(&second.f_reshape(-1)?)?.f_double_value(&[])?)
}

/// One earlier step, the change that it made to the gradient, and their product.
type Secant = (Tensor, Tensor, f64);

/// The gradient times the inverse Hessian, as the secants estimate it.
fn newton_step(gradient: &Tensor, secants: &VecDeque<Secant>) -> Result<Tensor> {
    let Some((_, last_change, last_product)) = secants.back() else {
        return Ok(gradient.f_div(&gradient.f_norm()?)?);
    };
    let (mut step, mut shares) = (gradient.shallow_clone(), Vec::new());
    for (moved, change, product) in secants.iter().rev() {
        let share = dot(moved, &step)? / product;
        step = step.f_sub(&change.f_mul_scalar(share)?)?;
        shares.push(share);
    }
    step = step.f_mul_scalar(last_product / dot(last_change, last_change)?)?;
    for ((moved, change, product), share) in secants.iter().zip(shares.into_iter().rev()) {
        step = step.f_add(&moved.f_mul_scalar(share - dot(change, &step)? / product)?)?;
    }
    Ok(step)
}

/// `loss` is convex, and gives its value and its gradient.
fn minimise(
    mut point: Tensor,
    loss: impl Fn(&Tensor) -> Result<(f64, Tensor)>,
    tolerance: f64,
) -> Result<Tensor> {
    let ((mut value, mut gradient), mut secants) = (loss(&point)?, VecDeque::new());
    for _ in 0..MAX_ITERATIONS {
        interrupt::check()?;
        if gradient.f_abs()?.f_max()?.f_double_value(&[])? <= tolerance {
            break;
        }
        let (mut moved, mut found) = (newton_step(&gradient, &secants)?.f_neg()?, None);
        for _ in 0..MAX_HALVINGS {
            let tried = loss(&point.f_add(&moved)?)?;
            if tried.0 <= value + 1e-4 * dot(&moved, &gradient)? {
                found = Some(tried);
                break;
            }
            moved = moved.f_div_scalar(2.0)?;
        }
        // If no step lowers the loss, it is as low as rounding can tell.
        let Some((next_value, next_gradient)) = found else { break };
        let change = next_gradient.f_sub(&gradient)?;
        let product = dot(&moved, &change)?;
        (point, value, gradient) = (point.f_add(&moved)?, next_value, next_gradient);
        secants.extend((product > 0.0).then_some((moved, change, product)));
        secants.drain(..secants.len().saturating_sub(HISTORY));
    }
    Ok(point)
}
