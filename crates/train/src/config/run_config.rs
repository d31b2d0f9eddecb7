//! A run's whole config, as code that knows no task sees it.

use std::fmt::Debug;

use serde::Serialize;
use toml::{Table, Value};

use super::{ComputeConfig, RecordConfig, StrategyConfig, TrainConfig};
use crate::runs::BuiltInRun;
use data::{Result, toml_file::dotted};
use model::{ModelConfig, Shape};

/// The settings that may change when a run is resumed.
const MACHINE_KEYS: [&str; 3] = ["compute.engine", "compute.device", "compute.threads"];

/// The settings that every task has, borrowed from its config.
#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    pub seed: u64,
    pub model: &'a ModelConfig,
    pub train: &'a TrainConfig,
    pub strategy: &'a StrategyConfig,
    pub record: &'a RecordConfig,
    pub compute: &'a ComputeConfig,
    /// The steps before experience 1 that the task takes in its own way.
    pub warm_start_steps: u64,
    /// The steps that are taken before dropout, and any noise, begins.
    pub dropout_after_steps: u64,
}

impl Settings<'_> {
    /// Whether the forward pass of a training step is random in any way.
    pub fn has_training_noise(&self) -> bool {
        let model = self.model;
        let rates = [
            model.dropout,
            model.attention_dropout,
            model.classifier_dropout,
            model.stream_noise,
            model.score_noise,
        ];
        rates.iter().any(|&rate| rate > 0.0) || self.train.extra_layers + self.train.decoy_layers > 0
    }
}

/// One stage of continual learning.
#[derive(Clone, Debug)]
pub struct Experience {
    /// The size of its training set.
    pub examples: usize,
    /// How many entries of `train.epochs` it lasts for; usually 1.
    pub span: usize,
    /// The classes that its labels have.
    pub classes: Vec<usize>,
}

/// Everything that decides a run, as `run.toml` holds it. The default is what run ids are relative to.
pub trait RunConfig: Clone + Debug + Default + Serialize + 'static {
    /// The task's name in messages.
    const TASK_NAME: &str;

    /// Reads and checks a stored config. Keys that are newer than the file get their defaults.
    fn from_table(table: Table) -> Result<Self>;

    /// Refuses settings that are out of range or contradict each other.
    fn check(&self) -> Result<()>;

    fn settings(&self) -> Settings<'_>;

    fn shape(&self) -> Shape;

    /// In the order of training.
    fn experiences(&self) -> Vec<Experience>;

    /// A run that opens by its name from any folder.
    fn built_in_run() -> Option<&'static BuiltInRun> {
        None
    }

    fn to_table(&self) -> Table {
        Table::try_from(self).expect("a checked config holds only what TOML can")
    }

    /// Whether two configs describe the same run, though perhaps on another engine, device or thread count.
    fn results_match(&self, other: &Self) -> bool {
        differing(self, other).all(|(key, ..)| MACHINE_KEYS.contains(&key.as_str()))
    }

    /// The settings that differ from another config's, as `key = value (not other value)`.
    fn differences(&self, other: &Self) -> Vec<String> {
        differing(self, other).map(|(key, ours, theirs)| format!("{key} = {ours} (not {theirs})")).collect()
    }

    /// A line for each setting that is not the default, so that a key added later renames no run.
    fn departures(&self) -> String {
        differing(self, &Self::default()).map(|(key, value, _)| format!("{key} = {value}\n")).collect()
    }
}

/// Each key at which two configs differ, with its value in both.
fn differing<C: RunConfig>(one: &C, other: &C) -> impl Iterator<Item = (String, Value, Value)> {
    let pairs = dotted(one.to_table()).into_iter().zip(dotted(other.to_table()));
    pairs.filter(|(ours, theirs)| ours != theirs).map(|((key, ours), (_, theirs))| (key, ours, theirs))
}
