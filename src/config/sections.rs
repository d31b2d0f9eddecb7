//! The settings themselves.

use serde::{Deserialize, Serialize};

use super::{PerExperience, Preset};
use crate::{
    Result,
    model::{ModelConfig, Shape},
    names::named_enum,
    task::{Dataset, Encoding, Split, Story, StoryName, Vocabulary},
};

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
    /// What computes training steps.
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
        /// The first visible NVIDIA GPU.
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
#[non_exhaustive]
pub struct TaskConfig {
    /// The sequence of experiences.
    pub story: StoryName,
    /// How chains become inputs.
    pub encoding: Encoding,
    /// Clauses in a test chain.
    pub length: usize,
    /// Clauses in a training chain.
    pub train_length: usize,
    /// How many variables, from a1 on, are in the loss.
    pub supervised: usize,
    /// The size of each experience's training set.
    pub train_chains: usize,
    /// Chains of each test set that are scored after every epoch.
    pub test_chains: usize,
}

/// The `[train]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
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
}

/// The `[aids]` section: help in learning, which also shapes what is learned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AidsConfig {
    /// Unlabelled steps that first teach attention to follow clauses and letters; 0 for none.
    pub warm_start_steps: u64,
    /// Whether experience 1 begins with two clauses and grows as they are learned.
    pub curriculum: bool,
}

impl AidsConfig {
    /// The aids in use, or `none`.
    pub fn summary(&self) -> &'static str {
        match (self.warm_start_steps > 0, self.curriculum) {
            (true, true) => "attention warm start and length curriculum",
            (true, false) => "attention warm start",
            (false, true) => "length curriculum",
            (false, false) => "none",
        }
    }
}

/// The `[record]` section: what is saved, none of which changes training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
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
#[non_exhaustive]
pub struct ComputeConfig {
    /// What computes training steps.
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
#[non_exhaustive]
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
    /// With what help.
    pub aids: AidsConfig,
    /// What is saved.
    pub record: RecordConfig,
    /// On what.
    pub compute: ComputeConfig,
}

/// The `compact` preset.
impl Default for Config {
    fn default() -> Self {
        super::ConfigBuilder::new().build().expect("the built-in preset is valid")
    }
}

impl Config {
    /// The experiences and test sets.
    pub fn story(&self) -> Story {
        Story::new(self.task.story)
    }

    /// The token ids.
    pub fn vocabulary(&self) -> Vocabulary {
        Vocabulary::new(&self.story().group, self.task.encoding)
    }

    /// The model's sizes.
    pub fn shape(&self) -> Shape {
        Shape {
            model: self.model.clone(),
            vocabulary: self.vocabulary().words().len(),
            positions: match self.task.encoding {
                Encoding::Compact => 0,
                Encoding::Tokens => self.task.encoding.positions(self.task.length),
            },
            classes: self.story().group.order(),
        }
    }

    /// The held-out chains of a named test set.
    pub fn test_chains(&self, set: &str, clauses: usize) -> Result<Dataset> {
        let story = self.story();
        Dataset::new(&story.group, &story.test_set(set)?.graph, Split::Test, self.seed, clauses)
    }

    /// Whether two configs describe the same run, though perhaps on another engine, device or thread count.
    pub(crate) fn results_match(&self, other: &Self) -> bool {
        let compute = ComputeConfig { precision: other.compute.precision, ..self.compute.clone() };
        *self == Self { compute, ..other.clone() }
    }

    /// The settings that differ from another config's, as `key = value (not other value)`.
    pub(crate) fn differences(&self, other: &Self) -> Vec<String> {
        let [ours, theirs] = [self, other].map(|config| super::dotted(config.to_table()));
        let pairs = ours.into_iter().zip(theirs).filter(|(a, b)| a != b);
        pairs.map(|((key, ours), (_, theirs))| format!("{key} = {ours} (not {theirs})")).collect()
    }

    pub(crate) fn to_table(&self) -> toml::Table {
        toml::Table::try_from(self).expect("a checked config holds only what TOML can")
    }
}
