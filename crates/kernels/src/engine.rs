//! What training asks of an engine.
//!
//! A step is [`Engine::backward`], then optionally [`Engine::add_to_gradient`], then [`Engine::update`].

use ndarray::{Array3, Array4};

use crate::{Batch, Loss, OptimizerState};
use data::{Result, error::require};
use model::{Noise, Weights};

/// What one step's forward pass gave, before its update.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub loss: f32,
    /// `[input, supervised read-out, class]`.
    pub logits: Array3<f32>,
}

/// A forward pass without dropout.
#[derive(Clone, Debug)]
pub struct Prediction {
    /// `[input, read-out, class]`.
    pub logits: Array3<f32>,
    /// If asked for, each layer's attention as `[input, head, query, key]`.
    pub patterns: Vec<Array4<f32>>,
}

/// Holds a model's weights, their gradient and the optimiser's state.
pub trait Engine {
    /// Sets the gradient to that of a loss on the first `supervised` read-outs of a batch.
    fn backward(&mut self, batch: &Batch, supervised: usize, loss: Loss<'_>, noise: Noise) -> Result<()>;

    /// The gradient, laid out like [`Weights::values`].
    fn gradient(&self) -> Result<Vec<f32>>;

    /// Adds to the gradient, as a penalty on the weights would.
    fn add_to_gradient(&mut self, extra: &[f32]) -> Result<()>;

    /// Clips the gradient and takes one optimiser step.
    fn update(&mut self, rate: f64) -> Result<()>;

    /// The outcome of every `backward` since the last call. Only this waits for a GPU.
    fn take_outcomes(&mut self) -> Result<Vec<Outcome>>;

    /// Runs a batch without dropout.
    fn predict(&mut self, batch: &Batch, patterns: bool) -> Result<Prediction>;

    fn weights(&self) -> Result<Weights>;

    fn optimizer_state(&self) -> Result<OptimizerState>;

    /// Goes back to an earlier state of the same model.
    fn restore(&mut self, weights: &Weights, state: &OptimizerState) -> Result<()>;
}

/// Refuses an extra gradient that does not have one value for each weight.
pub fn check_gradient(extra: &[f32], weights: usize) -> Result<()> {
    require!(
        extra.len() == weights,
        "the extra gradient has {} values, but the model needs {weights}",
        extra.len()
    );
    Ok(())
}
