//! Accuracy and loss by read-out.

use ndarray::{Array2, ArrayView3};

use kernels::{cross_entropy, predicted};

/// How well each read-out is answered, summed over any number of examples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Score {
    examples: usize,
    right: Vec<f64>,
    loss: Vec<f64>,
}

impl Score {
    /// Adds a batch's logits, `[input, read-out, class]`.
    pub fn add(&mut self, logits: ArrayView3<'_, f32>, labels: &Array2<i64>) {
        let (inputs, readouts, classes) = logits.dim();
        self.right.resize(readouts, 0.0);
        self.loss.resize(readouts, 0.0);
        let logits = logits.as_standard_layout();
        for (index, logits) in logits.as_slice().unwrap_or_default().chunks_exact(classes).enumerate() {
            let (input, readout) = (index / readouts, index % readouts);
            let label = labels[[input, readout]] as usize;
            self.right[readout] += f64::from(predicted(logits) == label);
            self.loss[readout] += f64::from(cross_entropy(logits, label));
        }
        self.examples += inputs;
    }

    pub fn examples(&self) -> usize {
        self.examples
    }

    /// The share of examples on which each read-out is right.
    pub fn accuracy(&self) -> Vec<f64> {
        self.right.iter().map(|right| right / self.examples as f64).collect()
    }

    /// Each read-out's mean cross-entropy.
    pub fn loss(&self) -> Vec<f64> {
        self.loss.iter().map(|loss| loss / self.examples as f64).collect()
    }
}
