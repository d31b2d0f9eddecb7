//! DER++ (Buzzega et al., arXiv 2004.07211): one sample of the buffer is held to the logits that it once
//! had, and another to its labels.

use ndarray::{Array2, Array3, Axis};

use super::{Step, Strategy, buffer::Buffer};
use crate::{
    Drawn, Task,
    engine::{Batch, Engine, LogitLoss, Loss, labelled_loss},
    runs::Memory,
};
use data::Result;

#[derive(Default)]
pub(super) struct Der {
    buffer: Buffer,
    /// The old logits of the examples at the end of this step's batch.
    replayed: Vec<Vec<f32>>,
}

/// A batch is the new examples, then those that are held to `old_logits`, then those held to their labels.
struct DerLoss<'a> {
    labels: &'a Array2<i64>,
    supervised: usize,
    new: usize,
    old_logits: &'a [Vec<f32>],
    alpha: f32,
    beta: f32,
}

impl LogitLoss for DerLoss<'_> {
    fn gradient(&self, input: usize, logits: &[f32], gradient: &mut [f32]) -> f32 {
        let share = match input.checked_sub(self.new).map(|index| self.old_logits.get(index)) {
            None => 1.0 / self.new as f32,
            Some(None) => self.beta / (self.labels.nrows() - self.new - self.old_logits.len()) as f32,
            Some(Some(old)) => {
                let share = self.alpha / (self.old_logits.len() * logits.len()) as f32;
                let square = |((slope, logit), old): ((&mut f32, &f32), &f32)| {
                    *slope = 2.0 * share * (logit - old);
                    share * (logit - old).powi(2)
                };
                return gradient.iter_mut().zip(logits).zip(old).map(square).sum();
            }
        };
        labelled_loss(
            self.labels.row(input),
            self.supervised,
            share / self.supervised as f32,
            logits,
            gradient,
        )
    }
}

impl<T: Task> Strategy<T> for Der {
    fn fill(&mut self, step: Step<'_, T>, drawn: &mut Vec<Drawn<T::Example>>) -> Result<()> {
        self.replayed = self.buffer.replay(step, drawn)?;
        Ok(())
    }

    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        if self.replayed.is_empty() {
            return step.backward(engine, batch, Loss::CrossEntropy);
        }
        let loss = DerLoss {
            labels: &batch.labels,
            supervised: step.sets.supervised(),
            new: batch.inputs() - self.replayed.len(),
            old_logits: &self.replayed[..self.replayed.len().div_ceil(2)],
            alpha: step.config().weight as f32,
            beta: step.config().label_weight as f32,
        };
        step.backward(engine, batch, Loss::Custom(&loss))
    }

    fn needs_logits(&self) -> bool {
        true
    }

    fn observe(&mut self, step: Step<'_, T>, drawn: &[Drawn<T::Example>], logits: Option<&Array3<f32>>) {
        if let Some(logits) = logits {
            self.buffer.observe(step, drawn, |input| logits.index_axis(Axis(0), input).flatten().to_vec());
        }
    }

    fn save(&self) -> Result<Memory> {
        self.buffer.save()
    }

    fn restore(&mut self, task: &T, engine: &dyn Engine, memory: Memory) -> Result<()> {
        let classes = engine.weights()?.model().head()?.logits.weight.size()[0] as usize;
        let logits = task.training_sets(None)?.supervised().saturating_mul(classes);
        Buffer::restore(task, &memory, logits).map(|saved| self.buffer = saved)
    }

    fn numbers_kept(&self, task: &T) -> usize {
        self.buffer.numbers(task)
    }
}

#[test]
fn the_three_terms_are_those_worked_by_hand() {
    let (labels, ln3) = (ndarray::array![[0], [0], [1], [1]], 3f32.ln());
    let loss = DerLoss {
        labels: &labels,
        supervised: 1,
        new: 2,
        old_logits: &[vec![1.0, 4.0]],
        alpha: 0.1,
        beta: 0.5,
    };
    // Logits (ln 3, 0) are the probabilities (3/4, 1/4).
    let cases = [
        (0, [ln3, 0.0], [0.143_841, -0.125, 0.125]), // ln(4/3), as one of two
        (2, [2.0, 1.0], [0.5, 0.1, -0.3]),           // 0.1 (1 + 9) / 2
        (3, [ln3, 0.0], [2f32.ln(), 0.375, -0.375]), // 0.5 ln 4
    ];
    for (input, logits, expected) in cases {
        let mut slopes = [0.0; 2];
        let found = [loss.gradient(input, &logits, &mut slopes), slopes[0], slopes[1]];
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{found:?}");
    }
}
