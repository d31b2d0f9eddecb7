//! Accuracy and loss by read-out.

use ndarray::{Array2, ArrayView3};
use serde_json::json;

use data::analysis::Table;
use kernels::{cross_entropy, predicted, predicted_among};

/// How well each read-out is answered, summed over any number of examples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Score {
    examples: usize,
    right: Vec<f64>,
    loss: Vec<f64>,
    choices: Vec<u32>,
    right_among_choices: Vec<f64>,
}

impl Score {
    /// An empty score, whose restricted accuracy lets the model choose only among these classes.
    pub fn among(choices: Vec<u32>) -> Self {
        Self { choices, ..Self::default() }
    }

    /// Adds a batch's logits, `[input, read-out, class]`.
    pub fn add(&mut self, logits: ArrayView3<'_, f32>, labels: &Array2<i64>) {
        let (inputs, readouts, classes) = logits.dim();
        self.right.resize(readouts, 0.0);
        self.right_among_choices.resize(readouts, 0.0);
        self.loss.resize(readouts, 0.0);
        let logits = logits.as_standard_layout();
        for (index, logits) in logits.as_slice().unwrap_or_default().chunks_exact(classes).enumerate() {
            let (input, readout) = (index / readouts, index % readouts);
            let label = labels[[input, readout]] as usize;
            self.right[readout] += f64::from(predicted(logits) == label);
            let chosen =
                predicted_among(&self.choices, |class| logits[class]).unwrap_or_else(|| predicted(logits));
            self.right_among_choices[readout] += f64::from(chosen == label);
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

    /// The accuracy when only the classes of [`Score::among`] may be chosen; by default, all may.
    pub fn restricted_accuracy(&self) -> Vec<f64> {
        self.right_among_choices.iter().map(|right| right / self.examples as f64).collect()
    }

    /// A row for each read-out, as `accuracy.csv` has them.
    pub fn rows(&self) -> Table {
        let (accuracy, loss, restricted) = (self.accuracy(), self.loss(), self.restricted_accuracy());
        Table::of((0..loss.len()).map(|at| {
            json!({ "position": at + 1, "accuracy": accuracy[at], "loss": loss[at], "restricted_accuracy": restricted[at] })
        }))
    }

    /// Each read-out's mean cross-entropy.
    pub fn loss(&self) -> Vec<f64> {
        self.loss.iter().map(|loss| loss / self.examples as f64).collect()
    }
}
