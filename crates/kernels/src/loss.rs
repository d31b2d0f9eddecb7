//! What a step minimises.

use tch::Tensor;

use crate::Batch;
use data::Result;

/// A loss that is written with tensors, and so runs on the device. A large batch is shown to it in pieces of whole
/// inputs. It takes a piece, the index of the piece's first input in the batch, and the piece's logits as
/// `[target, class]` in the order of [`Batch::target_places`]. It returns the piece's share of the batch's loss.
pub type TensorLoss<'a> = dyn Fn(&Batch, usize, &Tensor) -> Result<Tensor> + 'a;

/// A loss that depends only on each input's logits.
pub trait LogitLoss: Sync {
    /// Returns one input's share of the batch's loss, and writes that share's gradient.
    ///
    /// # Shapes
    /// `logits` and `gradient` are `[supervised read-out, class]`, row by row.
    fn gradient(&self, input: usize, logits: &[f32], gradient: &mut [f32]) -> f32;
}

/// The loss of a step.
#[derive(Clone, Copy)]
pub enum Loss<'a> {
    /// Cross-entropy with the batch's labels, averaged over all supervised targets.
    CrossEntropy,
    /// The caller's own. It runs on the host, so a GPU has to wait for it.
    Custom(&'a dyn LogitLoss),
    OnLogits(&'a TensorLoss<'a>),
}

/// A loss whose gradient at the logits, `[input, supervised read-out, class]`, is already known.
pub(super) struct KnownSlopes(pub Vec<f32>);

impl LogitLoss for KnownSlopes {
    fn gradient(&self, input: usize, _: &[f32], gradient: &mut [f32]) -> f32 {
        gradient.copy_from_slice(&self.0[input * gradient.len()..][..gradient.len()]);
        0.0
    }
}

/// [`Loss::CrossEntropy`] on the host.
pub(super) struct MeanCrossEntropy<'a> {
    pub labels: &'a ndarray::Array2<i64>,
    pub supervised: usize,
}

impl LogitLoss for MeanCrossEntropy<'_> {
    fn gradient(&self, input: usize, logits: &[f32], gradient: &mut [f32]) -> f32 {
        let share = 1.0 / (self.labels.nrows() * self.supervised) as f32;
        labelled_loss(self.labels.row(input), self.supervised, share, logits, gradient)
    }
}

/// `share` times the summed cross-entropy of one input's supervised read-outs; writes its gradient.
pub fn labelled_loss(
    labels: ndarray::ArrayView1<'_, i64>,
    supervised: usize,
    share: f32,
    logits: &[f32],
    gradient: &mut [f32],
) -> f32 {
    let classes = logits.len() / supervised;
    let mut loss = 0.0;
    for ((logits, gradient), &label) in
        logits.chunks_exact(classes).zip(gradient.chunks_exact_mut(classes)).zip(labels)
    {
        let (largest, log_sum) = log_sum_exp(logits);
        for (class, (slope, logit)) in gradient.iter_mut().zip(logits).enumerate() {
            *slope = share * ((logit - largest - log_sum).exp() - f32::from(class == label as usize));
        }
        loss += share * (largest - logits[label as usize] + log_sum);
    }
    loss
}

/// The largest logit, and the log-sum-exp less that logit. Adding the two would round away a small loss.
fn log_sum_exp(logits: &[f32]) -> (f32, f32) {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    (largest, logits.iter().map(|logit| (logit - largest).exp()).sum::<f32>().ln())
}

pub fn cross_entropy(logits: &[f32], label: usize) -> f32 {
    let (largest, log_sum) = log_sum_exp(logits);
    largest - logits[label] + log_sum
}

/// The class with the largest logit; the first of equals.
pub fn predicted(logits: &[f32]) -> usize {
    (0..logits.len()).fold(0, |best, class| if logits[class] > logits[best] { class } else { best })
}

/// The likeliest of some classes; of equals, the first.
pub fn predicted_among(choices: &[u32], logit: impl Fn(usize) -> f32) -> Option<usize> {
    let classes = choices.iter().map(|&class| class as usize);
    classes.reduce(|best, class| if logit(class) > logit(best) { class } else { best })
}
