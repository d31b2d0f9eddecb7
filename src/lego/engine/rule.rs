//! The optimisers' constants and state, shared by both engines.

use crate::lego::config::{Optimizer, TrainConfig};

pub(super) const BETA1: f64 = 0.9;
pub(super) const BETA2: f64 = 0.999;
pub(super) const MOMENTUM: f64 = 0.9;
pub(super) const SMOOTHING: f64 = 0.99;
pub(super) const EPSILON: f64 = 1e-8;
/// What PyTorch's `clip_grad_norm_` adds to the norm.
pub(super) const CLIP_EPSILON: f64 = 1e-6;

/// The optimiser's settings: how a gradient becomes a change of weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UpdateRule {
    pub(crate) optimizer: Optimizer,
    pub(crate) clip: f64,
    pub(crate) weight_decay: f64,
}

impl UpdateRule {
    /// For an engine that is never updated; it keeps no running averages.
    pub(crate) const PLAIN: Self = Self { optimizer: Optimizer::Sgd, clip: 0.0, weight_decay: 0.0 };

    /// The rule that a config asks for.
    pub fn new(train: &TrainConfig) -> Self {
        Self { optimizer: train.optimizer, clip: train.clip, weight_decay: train.weight_decay }
    }

    /// How many running averages the optimiser keeps for each weight.
    pub(crate) fn moments(self) -> usize {
        match self.optimizer {
            Optimizer::Sgd => 0,
            Optimizer::Momentum | Optimizer::Rmsprop => 1,
            Optimizer::Adam => 2,
        }
    }
}

/// Adam's bias corrections at a step: for the mean, and for the root of the mean square.
pub(super) fn corrections(step: u64) -> (f64, f64) {
    (1.0 - BETA1.powf(step as f64), (1.0 - BETA2.powf(step as f64)).sqrt())
}

/// All that an optimiser remembers.
#[derive(Clone, Debug, PartialEq)]
pub struct OptimizerState {
    pub(crate) steps: u64,
    /// Each running average in turn, laid out like the weights.
    pub(crate) moments: Vec<f32>,
}

impl OptimizerState {
    /// The state before the first step.
    pub(crate) fn fresh(rule: UpdateRule, weights: usize) -> Self {
        Self { steps: 0, moments: vec![0.0; rule.moments() * weights] }
    }
}
