//! The sections of a config that every task has.

use serde::{Deserialize, Serialize};

use super::PerExperience;
use data::names::named_enum;
use kernels::{Optimizer, UpdateRule};

named_enum! {
    /// How the learning rate moves after warm-up.
    pub enum Schedule as "schedule" {
        /// The rate stays.
        Constant = "constant",
        /// PyTorch's `CosineAnnealingLR`, stepped each epoch across all experiences.
        Cosine = "cosine",
    }
}

named_enum! {
    /// The engine that computes training steps.
    pub enum EngineChoice as "engine" {
        /// The faster one that can do the job.
        Auto = "auto",
        Fused = "fused",
        /// libtorch's autograd.
        Libtorch = "libtorch",
    }
}

named_enum! {
    /// Where training runs.
    pub enum DeviceName as "device" {
        Cpu = "cpu",
        /// An NVIDIA GPU: the first visible one, or in Python torch's current one.
        Cuda = "cuda",
    }
}

named_enum! {
    /// The number format of a training step's forward and backward pass.
    pub enum Precision as "precision" {
        /// Single precision throughout.
        F32 = "f32",
        /// bfloat16, with weights, optimiser state, loss and evaluation in single precision.
        Bf16 = "bf16",
    }
}

/// The `[train]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainConfig {
    /// Epochs in an experience.
    pub epochs: PerExperience<usize>,
    /// Steps in an epoch; 0 for one whole pass over the data.
    pub epoch_steps: usize,
    /// Examples in a step.
    pub batch: usize,
    pub optimizer: Optimizer,
    pub lr: PerExperience<f64>,
    /// Steps over which the rate first rises linearly.
    pub warmup_steps: u64,
    /// How the rate moves after warm-up.
    pub schedule: Schedule,
    /// The epoch count at which the cosine reaches 0.
    pub cosine_epochs: usize,
    /// The largest gradient norm; 0 for no clipping.
    pub clip: f64,
    /// Decoupled weight decay, as in AdamW.
    pub weight_decay: f64,
    /// How much of its mean, and of its mean square, Adam keeps in a step.
    #[serde(default = "usual_betas")]
    pub betas: [f64; 2],
    /// The fraction of each past training set that is shuffled in with the current one.
    pub replay: f64,
    /// Random depth: each step runs the shared block up to this many times more than `model.layers`.
    pub extra_layers: usize,
    /// Each step first runs the block up to this many times on another example, and starts from that state.
    pub decoy_layers: usize,
}

fn usual_betas() -> [f64; 2] {
    kernels::rule::BETAS
}

impl TrainConfig {
    pub fn rule(&self) -> UpdateRule {
        UpdateRule {
            optimizer: self.optimizer,
            clip: self.clip,
            weight_decay: self.weight_decay,
            betas: self.betas,
        }
    }
}

/// The `[init]` section: the model that training starts from, if not from random weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InitConfig {
    /// A run or an imported model; empty for none.
    pub run: String,
    /// The step of its snapshot.
    pub step: u64,
    /// The digest of its weights, so that another model of that name is noticed.
    pub sha256: String,
}

/// The `[record]` section: what is saved, none of which changes training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordConfig {
    /// How many test examples of each set go into signatures and captures.
    pub inputs: usize,
    /// Whether each snapshot includes its attention on every test set.
    pub capture: bool,
    /// Take a snapshot at this interval of epochs, as well as after each experience; 0 for never.
    pub every: usize,
    /// Whether to take a snapshot, with the optimiser's state, when experience 2 is mastered.
    pub mastery: bool,
}

/// The `[compute]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ComputeConfig {
    pub engine: EngineChoice,
    pub device: DeviceName,
    pub precision: Precision,
    /// CPU threads; 0 for one on each core.
    pub threads: usize,
}
