//! A run's whole config, as code that knows no task sees it.

use std::fmt::Debug;

use serde::Serialize;
use toml::{Table, Value};

use super::{ComputeConfig, RecordConfig, StrategyConfig, TrainConfig};
use crate::runs::BuiltInRun;
use data::{Result, store::OpenFile, toml_file::dotted};
use model::{ModelConfig, Shape, Weights};

/// The settings that may change when a run is resumed.
const MACHINE_KEYS: [&str; 3] = ["compute.engine", "compute.device", "compute.threads"];

/// The settings that every task has, borrowed from its config.
#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    pub seed: u64,
    /// The model's settings, if it is one of our own encoders.
    pub model: Option<&'a ModelConfig>,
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
    /// Whether the forward pass of an encoder's training step is random in any way.
    pub fn has_training_noise(&self) -> bool {
        let Some(model) = self.model else { return false };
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

/// Everything that decides a run, as `run.toml` holds it.
pub trait RunConfig: Clone + Debug + Serialize + 'static {
    /// The task's name in messages.
    const TASK_NAME: &str;
    /// The version of `run.toml`. A program that knows only earlier ones refuses the run.
    const FORMAT: i64 = 1;

    /// Reads and checks a stored config. Keys that are newer than the file get their defaults.
    fn from_table(table: Table) -> Result<Self>;

    /// Refuses settings that are out of range or contradict each other.
    fn check(&self) -> Result<()>;

    fn settings(&self) -> Settings<'_>;

    fn experience_count(&self) -> usize;

    /// A run that opens by its name from any folder.
    fn built_in_run() -> Option<&'static BuiltInRun> {
        None
    }

    fn to_table(&self) -> Table {
        Table::try_from(self).expect("a checked config holds only what TOML can")
    }

    /// The settings by which two configs are compared.
    fn compared(&self) -> Table {
        self.to_table()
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
    fn departures(&self) -> String
    where
        Self: Default,
    {
        differing(self, &Self::default()).map(|(key, value, _)| format!("{key} = {value}\n")).collect()
    }
}

/// The config of a run whose model is one of our own encoders, so that its snapshots are [`Weights`].
pub trait EncoderRunConfig: RunConfig {
    /// An open file of attention patterns.
    type Capture;

    fn shape(&self) -> Shape;

    /// Opens what training saved, and refuses a file from another run, step or test set.
    fn open_capture(&self, file: OpenFile, step: u64, set: &str) -> Result<Self::Capture>;

    /// Whether these weights still give the captured attention.
    fn capture_is_of(capture: &mut Self::Capture, weights: &Weights) -> Result<bool>;
}

/// Each key at which two configs differ, with its value in both.
fn differing<C: RunConfig>(one: &C, other: &C) -> impl Iterator<Item = (String, String, String)> {
    let [ours, theirs] = [one, other].map(|config| Table::from_iter(dotted(config.compared())));
    let keys =
        Vec::from_iter(ours.keys().chain(theirs.keys().filter(|key| !ours.contains_key(*key))).cloned());
    let shown = |value: Option<&Value>| value.map_or_else(|| "unset".to_owned(), Value::to_string);
    keys.into_iter().filter_map(move |key| {
        let (ours, theirs) = (ours.get(&key), theirs.get(&key));
        (ours != theirs).then(|| (key, shown(ours), shown(theirs)))
    })
}
