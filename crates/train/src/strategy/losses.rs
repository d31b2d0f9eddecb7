//! What the strategies' losses share, in tensor operations. A row is one target, or one query of attention.

use ndarray::aview1;
use tch::{Device, Kind, Tensor};

use crate::engine::Batch;
use data::Result;
use model::convert::to_tensor;

/// About how many values a loss works on at a time.
const PART: i64 = 1 << 22;

/// A run of rows.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    first: i64,
    count: i64,
}

impl Rows {
    pub fn of(self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.f_narrow(0, self.first, self.count)?)
    }
}

/// The sum of a loss over the rows of `[row, column]`. Its gradient is taken a few rows at a time, since autograd would
/// otherwise hold several copies of all logits over a large vocabulary.
pub(super) fn sum_over_rows(all: &Tensor, loss: impl Fn(Rows, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let ((rows, columns), slopes) = (all.size2()?, all.f_detach()?.f_empty_like()?);
    let (size, mut sum) = ((PART / columns).max(1), Tensor::f_zeros(&[][..], (Kind::Float, all.device()))?);
    for first in (0..rows).step_by(size as usize) {
        let rows = Rows { first, count: size.min(rows - first) };
        let part = rows.of(all)?.f_detach()?.f_set_requires_grad(true)?;
        let value = loss(rows, &part)?.f_sum(None)?;
        rows.of(&slopes)?.f_copy_(&Tensor::f_run_backward(&[&value], &[part], false, false)?[0])?;
        sum = sum.f_add(&value.f_detach()?)?;
    }
    let same_gradient = all.f_reshape([-1])?.f_dot(&slopes.f_reshape([-1])?)?;
    Ok(same_gradient.f_sub(&same_gradient.f_detach()?)?.f_add(&sum)?)
}

/// The cross-entropy of each row.
pub(super) fn cross_entropies(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    Ok(logits
        .f_log_softmax(1, None)?
        .f_gather(1, &labels.f_unsqueeze(1)?, false)?
        .f_squeeze_dim(1)?
        .f_neg()?)
}

/// KL(old ‖ own) between the softmaxes of each row.
pub(super) fn divergences(old: &Tensor, own: &Tensor) -> Result<Tensor> {
    let (old, own) = (old.f_log_softmax(1, Kind::Float)?, own.f_log_softmax(1, Kind::Float)?);
    Ok(old.f_exp()?.f_mul(&old.f_sub(&own)?)?.f_sum_dim_intlist(1, false, None)?)
}

/// The cross-entropy of some targets, each times its share.
pub(super) fn shared_cross_entropy(logits: &Tensor, labels: &[i64], shares: &[f32]) -> Result<Tensor> {
    let (labels, shares) = (row(labels, logits.device())?, row(shares, logits.device())?);
    sum_over_rows(logits, |rows, logits| {
        Ok(cross_entropies(logits, &rows.of(&labels)?)?.f_mul(&rows.of(&shares)?)?)
    })
}

pub(super) fn row<T: tch::kind::Element + Copy>(values: &[T], device: Device) -> Result<Tensor> {
    to_tensor(aview1(values), device)
}

/// How many targets some of a batch's inputs have in the loss.
pub(super) fn targets_of(batch: &Batch, inputs: std::ops::Range<usize>, supervised: usize) -> usize {
    batch.targets[inputs].iter().map(|&targets| targets.min(supervised)).sum()
}

/// Asserts that a loss's two forms give one value and one gradient.
#[cfg(test)]
pub(super) fn assert_forms_agree(
    batch: &Batch,
    logits: &Tensor,
    host: &dyn crate::engine::LogitLoss,
    tensors: &crate::engine::TensorLoss<'_>,
) {
    let (values, inputs) = (model::convert::to_vec(logits).unwrap(), batch.inputs());
    let (mut slopes, each) = (vec![0.0; values.len()], values.len() / inputs);
    let parts = values.chunks(each).zip(slopes.chunks_mut(each)).enumerate();
    let expected: f32 = parts.map(|(input, (logits, slopes))| host.gradient(input, logits, slopes)).sum();
    for size in 1..=inputs {
        let logits = logits.detach().set_requires_grad(true);
        let pieces =
            logits.split(size as i64 * logits.size()[0] / inputs as i64, 0).into_iter().enumerate().map(
                |(index, logits)| {
                    let first = index * size;
                    tensors(&batch.select(&Vec::from_iter(first..inputs.min(first + size))), first, &logits)
                        .unwrap()
                },
            );
        let value = pieces.reduce(|sum, piece| sum + piece).unwrap();
        value.backward();
        assert!((value.double_value(&[]) - f64::from(expected)).abs() < 1e-5, "{value} {expected}");
        assert!(logits.grad().view([-1]).allclose(&Tensor::from_slice(&slopes), 1e-5, 1e-6, false));
    }
}

#[test]
fn a_loss_in_parts_has_the_value_and_gradient_of_the_whole() {
    tch::set_num_threads(1);
    let logits =
        Tensor::arange(3 * PART / 2, (Kind::Float, Device::Cpu)).sin().view([3, -1]).set_requires_grad(true);
    let (labels, shares) = ([5, 0, 9], [1.0, 0.0, 3.0]);
    let whole = (cross_entropies(&logits, &Tensor::from_slice(&labels)).unwrap()
        * Tensor::from_slice(&shares))
    .sum(None);
    let parts = shared_cross_entropy(&logits, &labels, &shares).unwrap();
    assert!(parts.allclose(&whole, 1e-6, 0.0, false));
    let [whole, parts] =
        [whole, parts].map(|loss| Tensor::run_backward(&[loss], &[&logits], false, false).remove(0));
    assert!(parts.equal(&whole));
}
