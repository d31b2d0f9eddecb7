//! What an engine reads.

use ndarray::{Array2, Array3, Axis};

use data::{Result, error::require};
use model::{Noise, Shape};

/// Token sequences of one length, and the class that is wanted at some of their positions.
#[derive(Clone, Debug)]
pub struct Batch {
    /// Token ids, `[input, position, slot]`. The embeddings of a position's slots are summed.
    pub tokens: Array3<i64>,
    /// The positions that are classified, `[input, read-out]`.
    pub readout: Array2<i64>,
    /// `[input, read-out]`.
    pub labels: Array2<i64>,
}

impl Batch {
    pub fn inputs(&self) -> usize {
        self.tokens.dim().0
    }

    pub fn positions(&self) -> usize {
        self.tokens.dim().1
    }

    pub fn readouts(&self) -> usize {
        self.readout.ncols()
    }

    /// The given inputs, in the given order. Panics on an index out of range.
    pub fn select(&self, inputs: &[usize]) -> Self {
        Self {
            tokens: self.tokens.select(Axis(0), inputs),
            readout: self.readout.select(Axis(0), inputs),
            labels: self.labels.select(Axis(0), inputs),
        }
    }

    /// The step's decoy inputs and their noise, if it has any. Each input's decoy is the next input.
    pub fn decoys(&self, noise: Noise) -> Option<(Self, Noise)> {
        let neighbours = || Vec::from_iter((1..=self.inputs()).map(|input| input % self.inputs()));
        noise.of_decoys().map(|noise| (self.select(&neighbours()), noise))
    }

    /// Refuses a batch that a model of this shape cannot read, or that has fewer read-outs than `supervised`.
    pub fn check(&self, shape: &Shape, supervised: usize) -> Result<()> {
        shape.check_length(self.positions())?;
        require!(
            (1..=self.readouts()).contains(&supervised),
            "cannot supervise {supervised} read-outs of {}",
            self.readouts()
        );
        let below = |limit: usize| move |value: &i64| (0..limit as i64).contains(value);
        require!(
            self.inputs() > 0
                && self.tokens.iter().all(below(shape.vocabulary))
                && self.labels.iter().all(below(shape.classes)),
            "the batch is empty, or was encoded for another model"
        );
        Ok(())
    }
}
