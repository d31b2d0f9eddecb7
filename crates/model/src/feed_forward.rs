//! The feed-forward block (the MLP), plain or gated.

use tch::Tensor;

use super::{Backward, Linear, Nonlinearity};
use data::Result;

/// Computes `down(f(up(x)))`; or with a gate, as in Llama, `down(f(gate(x)) * up(x))`.
#[derive(Clone, Debug)]
pub struct FeedForward {
    pub gate: Option<Linear>,
    pub up: Linear,
    pub down: Linear,
    pub nonlinearity: Nonlinearity,
}

impl FeedForward {
    /// The hidden layer, which `down` reads.
    pub fn neurons(&self, input: &Tensor, backward: Backward) -> Result<Tensor> {
        let Some(gate) = &self.gate else { return self.nonlinearity.apply(self.up.apply(input)?, backward) };
        let product = self.nonlinearity.apply(gate.apply(input)?, backward)?.f_mul(&self.up.apply(input)?)?;
        Ok(match backward {
            Backward::Gradient => product,
            Backward::Relevance => product.f_lerp(&product.f_detach()?, 0.5)?,
        })
    }

    pub fn apply(&self, input: &Tensor, backward: Backward) -> Result<Tensor> {
        self.down.apply(&self.neurons(input, backward)?)
    }
}
