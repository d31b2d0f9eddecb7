//! Lining chains up by clause and role, although each shows its clauses in an order of its own.

use std::ops::RangeInclusive;

use ndarray::{Array2, Array3};

use crate::task::Batch;
use model::{Prompt, Prompts};

/// A batch whose clauses have been moved into chain order, so that one token index means the same clause and role in
/// every chain.
///
/// Each token keeps the position embedding of the place where it was shown. The model therefore computes the same
/// values as on the original batch: attention ignores the order of its inputs, and a causal model's chains are in
/// chain order already.
pub(super) struct InChainOrder {
    pub batch: Batch,
    /// Where each token stood in the original batch, `[input, position]`.
    shown_at: Array2<usize>,
}

impl InChainOrder {
    pub fn new(shown: &Batch) -> Self {
        let (mut shown_at, mut readout) = (Array2::zeros(shown.clause.dim()), shown.readout.clone());
        for input in 0..shown.inputs() {
            let moved_to = shown.places_in_chain_order(input);
            moved_to.iter().enumerate().for_each(|(from, &to)| shown_at[[input, to]] = from);
            readout.row_mut(input).mapv_inplace(|from| moved_to[from as usize] as i64);
        }
        let moved = |values: &Array2<i64>| {
            Array2::from_shape_fn(values.dim(), |(input, to)| values[[input, shown_at[[input, to]]]])
        };
        let token = |(input, to, slot)| shown.tokens[[input, shown_at[[input, to]], slot]];
        let batch = Batch {
            tokens: Array3::from_shape_fn(shown.tokens.dim(), token),
            clause: moved(&shown.clause),
            role: moved(&shown.role),
            readout,
            labels: shown.labels.clone(),
        };
        Self { batch, shown_at }
    }

    /// One chain, read out at some chain positions.
    pub fn prompt(&self, input: usize, variables: RangeInclusive<usize>) -> Prompt {
        Prompt { positions: self.shown_at.row(input).to_vec(), ..self.batch.prompt(input, variables) }
    }

    /// All chains, read out at every variable.
    pub fn prompts(&self) -> Prompts {
        let prompt = |input| self.prompt(input, 1..=self.batch.clauses());
        Prompts::new(&Vec::from_iter((0..self.batch.inputs()).map(prompt)))
    }
}
