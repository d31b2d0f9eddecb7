//! The optimisers' constants and state, shared by both engines.

use tch::{Device, Kind, Tensor};

use data::{Result, names::named_enum};

named_enum! {
    /// The update rule, with PyTorch's arithmetic and default constants.
    pub enum Optimizer as "optimizer" {
        /// Epsilon 1e-8.
        Adam = "adam",
        /// Plain gradient descent.
        Sgd = "sgd",
        /// Gradient descent with momentum 0.9.
        Momentum = "momentum",
        /// Smoothing 0.99, epsilon 1e-8.
        Rmsprop = "rmsprop",
    }
}

pub const BETAS: [f64; 2] = [0.9, 0.999];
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
    /// How much of its mean, and of its mean square, Adam keeps in a step.
    pub betas: [f64; 2],
}

impl UpdateRule {
    /// For an engine that is never updated; it keeps no running averages.
    pub const PLAIN: Self = Self { optimizer: Optimizer::Sgd, clip: 0.0, weight_decay: 0.0, betas: BETAS };

    /// How many running averages the optimiser keeps for each weight.
    pub fn moments(self) -> usize {
        match self.optimizer {
            Optimizer::Sgd => 0,
            Optimizer::Momentum | Optimizer::Rmsprop => 1,
            Optimizer::Adam => 2,
        }
    }

    /// Adam's bias corrections at a step: for the mean, and for the root of the mean square.
    pub fn corrections(self, step: u64) -> (f64, f64) {
        let [first, second] = self.betas.map(|beta| 1.0 - beta.powf(step as f64));
        (first, second.sqrt())
    }
}

/// All that an optimiser remembers.
#[derive(Debug)]
pub struct OptimizerState {
    pub steps: u64,
    /// Each running average in turn, laid out like the weights.
    pub moments: Tensor,
}

impl OptimizerState {
    /// The state before the first step. It takes no memory until [`OptimizerState::begin_step`].
    pub fn fresh(rule: UpdateRule, weights: usize, device: Device) -> Result<Self> {
        let zero = Tensor::f_zeros([1], (Kind::Float, device))?;
        Ok(Self { steps: 0, moments: zero.f_expand([(rule.moments() * weights) as i64], false)? })
    }

    /// Counts a step, and makes the running averages writable.
    pub fn begin_step(&mut self) -> Result<()> {
        self.steps += 1;
        self.moments = self.moments.f_contiguous()?;
        Ok(())
    }

    /// The same state, over the same memory.
    #[must_use]
    pub fn shared(&self) -> Self {
        Self { steps: self.steps, moments: self.moments.shallow_clone() }
    }

    /// Takes over another state of the same size.
    pub fn replace(&mut self, other: Self) -> Result<()> {
        crate::check_size("the optimiser's state", &other.moments, self.moments.numel())?;
        *self = Self { steps: other.steps, moments: other.moments.f_to_device(self.moments.device())? };
        Ok(())
    }
}
