//! What training asks of an engine.
//!
//! A step is [`Engine::backward`], then any additions to the gradient, then [`Engine::update`].

use ndarray::{Array3, Array4};
use tch::Tensor;

use crate::{Batch, Loss, OptimizerState};
use data::{Result, error::require};
use model::{Model, Noise, Trainable};

/// What one step's forward pass gave, before its update.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub loss: f32,
    /// `[input, supervised read-out, class]`. Only an encoder keeps them: those of text would fill the memory.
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

    /// The gradient itself, laid out like [`Trainable::values`]. It is not a copy.
    fn gradient(&self) -> Result<Tensor>;

    /// Adds to the gradient, as a penalty on the weights would.
    fn add_to_gradient(&mut self, extra: &Tensor) -> Result<()> {
        let mut gradient = self.gradient()?;
        check_size("the extra gradient", extra, gradient.numel())?;
        Ok(gradient.f_add_(&extra.f_to_device(gradient.device())?).map(drop)?)
    }

    /// Adds the gradient of any scalar that is computed from the model, hooks included. It is taken in f32.
    fn add_gradient_of(&mut self, loss: &mut dyn FnMut(&Model) -> Result<Tensor>) -> Result<()> {
        self.weights()?.add_gradient_of(loss, &self.gradient()?)
    }

    /// Clips the gradient and takes one optimiser step.
    fn update(&mut self, rate: f64) -> Result<()>;

    /// The outcome of every `backward` since the last call. Only this waits for a GPU.
    fn take_outcomes(&mut self) -> Result<Vec<Outcome>>;

    /// Runs a batch without dropout.
    fn predict(&mut self, batch: &Batch, patterns: bool) -> Result<Prediction>;

    /// The model as it is now. It shares the engine's memory, so later steps change it; only the fused engine of an
    /// encoder gives a copy.
    fn weights(&self) -> Result<Trainable>;

    /// [`Trainable::values`] of [`Engine::weights`], at less cost.
    fn values(&self) -> Result<Tensor>;

    /// It shares the engine's memory.
    fn optimizer_state(&self) -> Result<OptimizerState>;

    /// Goes back to an earlier state of the same model. The engine copies the values, and takes over the state's memory.
    fn restore(&mut self, values: &Tensor, state: OptimizerState) -> Result<()>;

    /// Whether our own kernels take its plain steps.
    fn is_fused(&self) -> bool;
}

/// The gradient of [`Loss::CrossEntropy`] over all targets, written by hand for some kind of model.
pub trait Backpropagation {
    /// Overwrites `gradient`, and returns the loss. Both slices are laid out like [`Trainable::values`].
    fn backward(&mut self, weights: &[f32], batch: &Batch, noise: Noise, gradient: &mut [f32])
    -> Result<f32>;
}

/// Refuses a tensor that is not a row of this many values.
pub fn check_size(name: &str, values: &Tensor, needed: usize) -> Result<()> {
    require!(
        values.size() == [needed as i64],
        "{name} has the shape {:?}, but the model needs {needed} values",
        values.size()
    );
    Ok(())
}
