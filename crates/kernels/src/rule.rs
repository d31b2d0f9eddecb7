//! The optimisers' constants and state, shared by both engines.

use data::{Result, error::require, names::named_enum};
use model::{Shape, Weights};

named_enum! {
    /// The update rule, with PyTorch's arithmetic and default constants.
    pub enum Optimizer as "optimizer" {
        /// Betas 0.9 and 0.999, epsilon 1e-8.
        Adam = "adam",
        /// Plain gradient descent.
        Sgd = "sgd",
        /// Gradient descent with momentum 0.9.
        Momentum = "momentum",
        /// Smoothing 0.99, epsilon 1e-8.
        Rmsprop = "rmsprop",
    }
}

pub const BETA1: f64 = 0.9;
pub const BETA2: f64 = 0.999;
pub const MOMENTUM: f64 = 0.9;
pub const SMOOTHING: f64 = 0.99;
pub const EPSILON: f64 = 1e-8;
/// What PyTorch's `clip_grad_norm_` adds to the norm.
pub const CLIP_EPSILON: f64 = 1e-6;

/// The optimiser's settings: how a gradient becomes a change of weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UpdateRule {
    pub optimizer: Optimizer,
    pub clip: f64,
    pub weight_decay: f64,
}

impl UpdateRule {
    /// For an engine that is never updated; it keeps no running averages.
    pub const PLAIN: Self = Self { optimizer: Optimizer::Sgd, clip: 0.0, weight_decay: 0.0 };

    /// How many running averages the optimiser keeps for each weight.
    pub fn moments(self) -> usize {
        match self.optimizer {
            Optimizer::Sgd => 0,
            Optimizer::Momentum | Optimizer::Rmsprop => 1,
            Optimizer::Adam => 2,
        }
    }
}

/// Adam's bias corrections at a step: for the mean, and for the root of the mean square.
pub fn corrections(step: u64) -> (f64, f64) {
    (1.0 - BETA1.powf(step as f64), (1.0 - BETA2.powf(step as f64)).sqrt())
}

/// All that an optimiser remembers.
#[derive(Clone, Debug, PartialEq)]
pub struct OptimizerState {
    pub steps: u64,
    /// Each running average in turn, laid out like the weights.
    pub moments: Vec<f32>,
}

impl OptimizerState {
    /// The state before the first step.
    pub fn fresh(rule: UpdateRule, weights: usize) -> Self {
        Self { steps: 0, moments: vec![0.0; rule.moments() * weights] }
    }

    /// Refuses this state and these weights unless they fit an engine of this shape and rule.
    pub fn check(&self, weights: &Weights, shape: &Shape, rule: UpdateRule) -> Result<()> {
        require!(weights.shape() == shape, "the weights belong to another model");
        let (found, needed) = (self.moments.len(), rule.moments() * weights.values().len());
        require!(found == needed, "the optimiser's state has {found} values, but the model needs {needed}");
        Ok(())
    }
}
