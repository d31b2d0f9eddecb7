//! Training steps and bulk evaluation, by libtorch's autograd or by the fused CPU engine.
//!
//! A step is [`Engine::backward`], then optionally [`Engine::add_to_gradient`], then [`Engine::update`].

mod fused;
mod libtorch;
mod loss;
mod rule;
mod select;

pub use fused::InstructionSet;
pub(crate) use fused::folds_attention;
pub(crate) use libtorch::LibtorchEngine;
pub use loss::{LogitLoss, Loss};
pub(crate) use loss::{cross_entropy, labelled_loss, predicted};
use ndarray::{Array3, Array4};
pub use rule::{OptimizerState, UpdateRule};
pub use select::{EngineInfo, create, create_fused, set_current_gpu};

use crate::lego::task::Batch;
use data::Result;
use model::{Noise, Weights};

/// What one step's forward pass gave, before its update.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The batch's loss.
    pub loss: f32,
    /// `[input, supervised variable, class]`.
    pub logits: Array3<f32>,
}

/// A forward pass without dropout.
#[derive(Clone, Debug)]
pub struct Prediction {
    /// `[input, chain position, class]`.
    pub logits: Array3<f32>,
    /// If asked for, each layer's attention as `[input, head, query, key]`.
    pub patterns: Vec<Array4<f32>>,
}

/// Holds a model's weights, their gradient and the optimiser's state. Only this crate implements it, so that
/// it can gain methods.
pub trait Engine: sealed::Sealed {
    /// Sets the gradient to that of a loss on the first `supervised` variables of a batch.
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

    /// A copy of the weights.
    fn weights(&self) -> Result<Weights>;

    /// A copy of the optimiser's state.
    fn optimizer_state(&self) -> Result<OptimizerState>;

    /// Goes back to an earlier state of the same model.
    fn restore(&mut self, weights: &Weights, state: &OptimizerState) -> Result<()>;
}

mod sealed {
    pub trait Sealed {}
}

/// The checks that both engines make of their arguments.
mod check {
    use super::{Batch, OptimizerState, Result, Weights};
    use data::error::require;
    use model::Shape;

    pub fn batch(shape: &Shape, batch: &Batch, supervised: usize) -> Result<()> {
        shape.check_length(batch.positions())?;
        require!(
            (1..=batch.clauses()).contains(&supervised),
            "cannot supervise {supervised} variables of a chain of {}",
            batch.clauses()
        );
        let within =
            |values: &[i64], limit: usize| values.iter().all(|value| (0..limit as i64).contains(value));
        require!(
            batch.inputs() > 0
                && within(&batch.tokens.flatten().to_vec(), shape.vocabulary)
                && within(&batch.labels.flatten().to_vec(), shape.classes),
            "the batch is empty, or was encoded for another model"
        );
        Ok(())
    }

    pub fn size(what: &str, given: usize, expected: usize) -> Result<()> {
        require!(given == expected, "{what} has {given} values, but the model needs {expected}");
        Ok(())
    }

    pub fn state(shape: &Shape, moments: usize, weights: &Weights, state: &OptimizerState) -> Result<()> {
        require!(weights.shape() == shape, "the weights belong to another model");
        size("the optimiser's state", state.moments.len(), moments * weights.values().len())
    }
}
