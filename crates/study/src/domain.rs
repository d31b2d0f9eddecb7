//! What a study must be told about the runs that it is a grid of.

use std::{
    fmt::{Debug, Display},
    path::{Path, PathBuf},
    str::FromStr,
    sync::atomic::AtomicBool,
    time::SystemTime,
};

use data::{
    Result,
    analysis::{Rows, Table},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Measure, Plot, Source, Study};

/// The value at which a result says nothing, and its name, such as `("chance", 0.5)`.
pub type Level = (&'static str, f64);

/// Gives the level of a column in some rows, if they all have the same.
pub type LevelOf = Box<dyn Fn(&str, &Rows<'_>) -> Option<Level>>;

/// What one run computes on.
pub struct Hardware {
    pub uses_gpu: bool,
    /// The CPU threads that the run would use on this machine.
    pub threads: usize,
    /// Whether the config sets the number of threads, rather than leaving it to the machine.
    pub threads_are_fixed: bool,
}

/// A kind of run: how it is configured, trained and measured. Implement it for a unit struct.
pub trait Domain: Clone + Debug + PartialEq + 'static {
    /// Settings that are still being collected.
    type Settings: Clone;
    /// A named set of defaults, which the setting `preset` chooses.
    type Preset: Copy + Ord + Display + FromStr + DeserializeOwned;
    /// All settings of one run, checked.
    type Config: Clone + Debug + PartialEq + Serialize + DeserializeOwned + Sync;
    /// A run's folder, opened.
    type Run;
    type Measure: Measure;

    /// Tells a Slurm task which domain its job is of.
    const NAME: &str;
    /// The name and the `study.toml` of each study that needs no file.
    const BUILT_IN: &[(&str, &str)] = &[];
    /// The version of what training computes. A Slurm task refuses a job that another version submitted.
    const NUMERICS: u32;
    /// The environment variables that a Slurm task gets.
    const TASK_VARIABLES: &[(&str, &str)] = &[];

    /// The settings of a config file, or none yet. Paths in later settings start at `folder`.
    fn settings(file: Option<&Path>, folder: &Path) -> Result<Self::Settings>;

    /// Lays more settings over earlier ones.
    fn set(settings: Self::Settings, more: toml::Table) -> Result<Self::Settings>;

    fn preset(settings: &Self::Settings) -> Result<Self::Preset>;

    /// A setting's value as a config holds it, so that `Bert` and `bert` get the same label in every table.
    fn canonical(settings: &Self::Settings, key: &str, value: toml::Value) -> Result<toml::Value>;

    fn config(settings: &Self::Settings) -> Result<Self::Config>;

    /// All that decides a run's results, as text. The run is named by its hash.
    fn identity(config: &Self::Config) -> String;

    /// The columns that describe a run in `runs.csv`, as a JSON object.
    fn describe(config: &Self::Config) -> serde_json::Value;

    fn hardware(config: &Self::Config) -> Hardware;

    /// A key that is the same for runs that may begin with the same steps.
    fn sharing_key(_config: &Self::Config) -> Option<String> {
        None
    }

    /// Trains a run to its end, from wherever its folder stands, and tells `progress` the share that is done.
    /// Steps that it has in common with the `similar` runs may be written to their folders too.
    /// Once `stop` is set, it saves and fails with [`data::Error::Stopped`].
    fn train(
        config: &Self::Config,
        folder: &Path,
        similar: Vec<(&Self::Config, PathBuf)>,
        stop: &AtomicBool,
        progress: &dyn Fn(f64),
    ) -> Result<()>;

    fn open(folder: &Path) -> Result<Self::Run>;

    fn is_finished(run: &Self::Run) -> bool;

    /// A text that changes whenever the run's files do.
    fn fingerprint(run: &Self::Run) -> Result<String>;

    fn last_written(run: &Self::Run) -> Option<SystemTime>;

    /// `config` is the study's, which has the same identity as the run's own.
    fn measure(measure: Self::Measure, run: &Self::Run, config: &Self::Config) -> Result<Table>;

    /// The config under each choice that may be made when a study is started, such as the device, in a fixed order.
    /// Tables of such runs still count as the study's own.
    fn variants(config: &Self::Config) -> Vec<Self::Config> {
        vec![config.clone()]
    }

    /// Whether a study's tables were made by a measure that has since been corrected.
    fn has_outdated_measures(_study: &Study<Self>) -> bool {
        false
    }

    /// What limits the meaning of these runs' tables.
    fn warnings(_configs: Vec<&Self::Config>) -> Vec<String> {
        Vec::new()
    }

    /// A sentence about the runs of a `runs.csv`, for the caption of every plot.
    fn caption(_runs: &Table) -> Result<Option<String>> {
        Ok(None)
    }

    /// A function from a column and some rows of these runs to the level that a plot of them draws in.
    fn levels(_configs: Vec<&Self::Config>) -> LevelOf {
        Box::new(|_, _| None)
    }

    /// The plot that suits one of a study's tables, if any does.
    fn usual_plot(_study: &Study<Self>, _measure: Self::Measure, _source: &Source) -> Result<Option<Plot>> {
        Ok(None)
    }
}
