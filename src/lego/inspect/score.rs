//! Accuracy and loss by chain position.

use ndarray::ArrayView3;

use crate::lego::{
    engine::{cross_entropy, predicted},
    task::Batch,
};

/// How well each variable is answered, summed over any number of chains.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Score {
    chains: usize,
    right: Vec<f64>,
    loss: Vec<f64>,
}

impl Score {
    /// Adds a batch's logits, `[input, chain position, class]`.
    pub(crate) fn add(&mut self, logits: ArrayView3<'_, f32>, batch: &Batch) {
        let (inputs, variables, classes) = logits.dim();
        self.right.resize(variables, 0.0);
        self.loss.resize(variables, 0.0);
        let logits = logits.as_standard_layout();
        for (index, logits) in logits.as_slice().unwrap_or_default().chunks_exact(classes).enumerate() {
            let (input, variable) = (index / variables, index % variables);
            let label = batch.labels[[input, variable]] as usize;
            self.right[variable] += f64::from(predicted(logits) == label);
            self.loss[variable] += f64::from(cross_entropy(logits, label));
        }
        self.chains += inputs;
    }

    /// The number of chains.
    pub fn chains(&self) -> usize {
        self.chains
    }

    /// The share of chains on which each variable is right, from a1 on.
    pub fn accuracy(&self) -> Vec<f64> {
        self.right.iter().map(|right| right / self.chains as f64).collect()
    }

    /// Each variable's mean cross-entropy.
    pub fn loss(&self) -> Vec<f64> {
        self.loss.iter().map(|loss| loss / self.chains as f64).collect()
    }
}
