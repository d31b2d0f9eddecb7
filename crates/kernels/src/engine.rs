//! What training asks of an engine.
//!
//! A step is [`Engine::backward`], then any additions to the gradient, then [`Engine::update`].

use ndarray::{Array3, Array4, s};
use tch::Tensor;

use crate::{Batch, Loss, OptimizerState, Verdict, cross_entropy, predicted, predicted_among};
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

    /// A verdict on each target of each input, without dropout.
    fn judge(&mut self, batch: &Batch) -> Result<Vec<Vec<Verdict>>> {
        let logits = self.predict(batch, false)?.logits;
        let verdict = |input: usize, readout: usize| {
            let (logits, label) =
                (logits.slice(s![input, readout, ..]).to_vec(), batch.labels[[input, readout]] as usize);
            Verdict {
                loss: cross_entropy(&logits, label),
                is_right: predicted(&logits) == label,
                is_right_among_choices: predicted_among(&batch.choices, |class| logits[class]) == Some(label),
            }
        };
        let inputs = batch.targets.iter().enumerate();
        Ok(inputs
            .map(|(input, &count)| (0..count).map(|readout| verdict(input, readout)).collect())
            .collect())
    }

    /// The model as it is now. It shares the engine's memory, so later steps change it.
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

/// A model's passes, written by hand. Weights and gradients are laid out like [`Trainable::values`], and logits are
/// `[target, class]` in the order of [`Batch::target_places`]. A batch must have passed [`Batch::check_for`].
pub trait Backpropagation {
    /// Whether a step on this batch stays within a bound on memory.
    fn has_room_for(&self, batch: &Batch) -> bool;

    /// Overwrites `gradient` with that of [`Loss::CrossEntropy`] over all targets, and returns the loss.
    fn backward(&mut self, weights: &[f32], batch: &Batch, noise: Noise, gradient: &mut [f32]) -> f32;

    /// The logits of a training step.
    fn logits(&mut self, weights: &[f32], batch: &Batch, noise: Noise) -> Vec<f32>;

    /// Overwrites `gradient` with that of a loss whose gradient at [`Backpropagation::logits`] is given.
    fn backward_from(
        &mut self,
        weights: &[f32],
        batch: &Batch,
        noise: Noise,
        at_logits: &[f32],
        gradient: &mut [f32],
    );

    /// As [`Engine::judge`].
    fn judge(&mut self, weights: &[f32], batch: &Batch) -> Vec<Vec<Verdict>>;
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
