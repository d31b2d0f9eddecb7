//! The settings themselves.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{GroupChoice, PerExperience, Preset, StoryChoice, StrategyConfig};
use crate::lego::task::Encoding;
use data::names::named_enum;
use kernels::{Optimizer, UpdateRule};
use model::ModelConfig;

named_enum! {
    /// How the learning rate moves after warm-up.
    pub enum Schedule as "schedule" {
        /// It stays.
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
        /// The fused CPU engine.
        Fused = "fused",
        /// libtorch's autograd.
        Libtorch = "libtorch",
    }
}

named_enum! {
    /// Where training runs.
    pub enum DeviceName as "device" {
        /// The processor.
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

/// The `[task]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskConfig {
    /// The group of all values and relations.
    pub group: GroupChoice,
    /// The sequence of experiences.
    pub story: StoryChoice,
    /// How chains become inputs.
    pub encoding: Encoding,
    /// Clauses in a test chain.
    pub length: usize,
    /// Clauses in a training chain.
    pub train_length: usize,
    /// How many variables, from a1 on, are in the loss.
    pub supervised: usize,
    /// How many variable names chains draw from.
    pub variables: usize,
    /// The size of each experience's training set.
    pub train_chains: usize,
    /// Chains of each test set that are scored after every epoch.
    pub test_chains: usize,
}

/// The `[train]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainConfig {
    /// Epochs in an experience.
    pub epochs: PerExperience<usize>,
    /// Steps in an epoch; 0 for one whole pass over the data.
    pub epoch_steps: usize,
    /// Chains in a step.
    pub batch: usize,
    /// The update rule.
    pub optimizer: Optimizer,
    /// The learning rate.
    pub lr: PerExperience<f64>,
    /// Steps over which the rate first rises linearly.
    pub warmup_steps: u64,
    /// How the rate then moves.
    pub schedule: Schedule,
    /// The epoch count at which the cosine reaches 0.
    pub cosine_epochs: usize,
    /// The largest gradient norm; 0 for no clipping.
    pub clip: f64,
    /// Decoupled weight decay, as in AdamW.
    pub weight_decay: f64,
    /// The fraction of each past training set that is shuffled in with the current one.
    pub replay: f64,
    /// Random depth: each step runs the shared block up to so many times more than `model.layers`.
    pub extra_layers: usize,
    /// Each step first runs the block up to so many times on another chain, and starts from that state.
    pub decoy_layers: usize,
}

impl TrainConfig {
    pub fn rule(&self) -> UpdateRule {
        UpdateRule { optimizer: self.optimizer, clip: self.clip, weight_decay: self.weight_decay }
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

/// The `[aids]` section: help in learning, which also shapes what is learned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AidsConfig {
    /// Unlabelled steps that first teach attention to follow clauses and letters; 0 for none.
    pub warm_start_steps: u64,
    /// Whether experience 1 begins with two clauses and grows as they are learned.
    pub curriculum: bool,
    /// Whether the initial weights make attention like equal tokens and near positions.
    #[serde(default)]
    pub structured_start: bool,
    /// The steps that are taken before dropout, and any noise, begins.
    #[serde(default)]
    pub dropout_after_steps: u64,
}

const WARM_START: &str = "attention warm start";
const STRUCTURED_START: &str = "structured start";
const CURRICULUM: &str = "length curriculum";
const LATE_DROPOUT: &str = "late dropout";

impl AidsConfig {
    /// The last snapshot before any label whose attention the aids of this summary have shaped. A run without such
    /// aids lacks it.
    pub(crate) fn control_snapshot(summary: &str) -> &'static str {
        if summary.contains(STRUCTURED_START) && !summary.contains(WARM_START) {
            "start"
        } else {
            "warm-start"
        }
    }

    /// Why a run with the aids of this summary has no forward transfer, which compares the times that experiences 1
    /// and 2 take to learn. `None` if they treat both alike.
    pub(crate) fn why_no_transfer(summary: &str) -> Option<&'static str> {
        let reasons = [
            (CURRICULUM, "the length curriculum makes experience 1 unlike the others"),
            (LATE_DROPOUT, "late dropout makes experience 1 unlike the others"),
        ];
        reasons.into_iter().find(|(aid, _)| summary.contains(aid)).map(|(_, reason)| reason)
    }

    /// The aids in use, or `none`.
    pub fn summary(&self) -> &'static str {
        const NAMES: [&str; 4] = [WARM_START, CURRICULUM, STRUCTURED_START, LATE_DROPOUT];
        // One phrase for each set of aids, indexed by its bits.
        static PHRASES: LazyLock<[String; 16]> = LazyLock::new(|| {
            std::array::from_fn(|bits| {
                let used = NAMES.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
                if bits == 0 {
                    "none".to_owned()
                } else {
                    Vec::from_iter(used.map(|(_, name)| *name)).join(" and ")
                }
            })
        });
        let used =
            [self.warm_start_steps > 0, self.curriculum, self.structured_start, self.dropout_after_steps > 0];
        &PHRASES[used.iter().rev().fold(0, |bits, &used| 2 * bits + usize::from(used))]
    }
}

/// The `[record]` section: what is saved, none of which changes training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordConfig {
    /// How many test chains of each set go into signatures and captures.
    pub inputs: usize,
    /// Whether each snapshot includes its attention on every test set.
    pub capture: bool,
    /// Take a snapshot every so many epochs as well as after each experience; 0 for never.
    pub every: usize,
    /// Whether to take a snapshot, with the optimiser's state, when experience 2 is mastered.
    pub mastery: bool,
}

/// The `[compute]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ComputeConfig {
    /// The engine that computes training steps.
    pub engine: EngineChoice,
    /// Where they run.
    pub device: DeviceName,
    /// In which number format.
    pub precision: Precision,
    /// CPU threads; 0 for one on each core.
    pub threads: usize,
}

/// Everything that decides a run. Make one with [`ConfigBuilder`](super::ConfigBuilder).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The preset that supplied the defaults.
    pub preset: Preset,
    /// The seed of the weights, the data and dropout.
    pub seed: u64,
    /// What is learned.
    pub task: TaskConfig,
    /// What learns it.
    pub model: ModelConfig,
    /// How.
    pub train: TrainConfig,
    /// What guards against forgetting.
    pub strategy: StrategyConfig,
    /// From what weights.
    pub init: InitConfig,
    /// With what help.
    pub aids: AidsConfig,
    /// What is saved.
    pub record: RecordConfig,
    /// On what.
    pub compute: ComputeConfig,
}
