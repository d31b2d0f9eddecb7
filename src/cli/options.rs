//! Groups of flags that mean the same in every command.

use std::path::PathBuf;

use crate::{
    config::{ConfigBuilder, DeviceName, EngineChoice, Precision, Preset, StrategyName},
    inspect::Subject,
    jobs::{AnyModel, ChainOptions},
    lego::runs::{Pick, Run},
    study::Study,
};
use clap::Args;
use data::Result;
use model::{Arch, Site};

use super::output::note;
// MOVED: super::options::describe=crate::jobs::common::text::describe
pub use crate::jobs::common::text::describe;

/// A run, and one of its snapshots.
#[derive(Args)]
pub struct SnapshotOptions {
    /// A run's folder, a name under checkpoints/, or the built-in run7; for text or pairs, a Hugging Face folder,
    /// hf:NAME[@REVISION] or an import
    #[arg(long, value_name = "RUN")]
    pub ckpt: PathBuf,
    /// Use the snapshot taken after this experience [default: the last snapshot]
    #[arg(long, value_name = "K")]
    after: Option<usize>,
    /// Use the snapshot taken at this step
    #[arg(long, value_name = "N", conflicts_with = "after")]
    step: Option<u64>,
}

impl SnapshotOptions {
    pub fn run(&self) -> Result<Run> {
        Run::open(&self.ckpt)
    }

    pub fn pick(&self) -> Pick {
        self.after.map(Pick::After).or(self.step.map(Pick::Step)).unwrap_or_default()
    }
}

// SHIM: flatten `SnapshotOptions` in the command, and `ChainOptions` in the job's options.
#[derive(Args)]
pub struct SubjectOptions {
    #[command(flatten)]
    pub snapshot: SnapshotOptions,
    #[command(flatten)]
    pub chains: ChainOptions,
}

impl SubjectOptions {
    pub fn run(&self) -> Result<Run> {
        self.snapshot.run()
    }

    pub fn subject<'a>(&self, run: &'a Run) -> Result<Subject<'a>> {
        AnyModel::Snapshot(run, self.snapshot.pick()).subject(&self.chains)
    }
}

/// The sites that `--sites` names, in every layer.
pub fn sites_named(names: &[String], layers: usize) -> Result<Vec<Site>> {
    Ok(names.iter().map(|name| Site::all_named(name, layers)).collect::<Result<Vec<_>>>()?.concat())
}

#[derive(Args)]
pub struct Settings {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting, such as train.epochs=20; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Settings {
    pub fn are_given(&self) -> bool {
        self.config.is_some() || !self.set.is_empty()
    }

    /// Lays the file, then the settings of other flags, then --set over earlier settings.
    pub fn over(
        &self,
        builder: ConfigBuilder,
        flags: impl IntoIterator<Item = String>,
    ) -> Result<ConfigBuilder> {
        let builder = self.config.iter().try_fold(builder, |builder, path| builder.file(path))?;
        flags.into_iter().chain(self.set.clone()).try_fold(builder, |builder, setting| builder.set(&setting))
    }
}

/// A config: a preset, then a file, then flags, then --set.
#[derive(Args)]
pub struct ConfigOptions {
    /// The defaults: compact, narrow, structured, tokens, paper or looped [default: compact]
    #[arg(long)]
    preset: Option<Preset>,
    /// The model: albert or bert [default: albert]
    #[arg(long)]
    arch: Option<Arch>,
    /// The continual-learning strategy: none, joint, reservoir, lwf, der, ewc, attention or generative
    #[arg(long)]
    strategy: Option<StrategyName>,
    /// The seed of the weights, the data and dropout [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    settings: Settings,
    /// CPU threads; 0 for one on each core [default: 1; 0 for the paper preset]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Where to train: cpu or cuda [default: cpu]
    #[arg(long)]
    device: Option<DeviceName>,
    /// The engine that computes the steps: auto, fused or libtorch [default: auto]
    #[arg(long)]
    engine: Option<EngineChoice>,
    /// The number format of a step: f32 or bf16 [default: f32]
    #[arg(long)]
    precision: Option<Precision>,
}

impl ConfigOptions {
    /// Lays the options over earlier settings.
    pub fn over(&self, builder: ConfigBuilder) -> Result<ConfigBuilder> {
        fn flag(key: &str, value: Option<impl std::fmt::Display>) -> Option<String> {
            value.map(|value| format!("{key}={value}"))
        }
        let flags = [
            flag("preset", self.preset),
            flag("model.arch", self.arch),
            flag("strategy.name", self.strategy),
            flag("seed", self.seed),
            flag("compute.threads", self.threads),
            flag("compute.device", self.device),
            flag("compute.engine", self.engine),
            flag("compute.precision", self.precision),
        ];
        self.settings.over(builder, flags.into_iter().flatten())
    }
}

#[derive(Args)]
pub struct Json {
    /// Print JSON instead of text
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Analyses {
    /// The folder of tables and studies
    #[arg(long, value_name = "DIR", default_value = "analyses")]
    pub analyses: PathBuf,
}

impl Analyses {
    /// Warns of each study whose tables are of other runs than its file now describes.
    pub fn warn_of_stale_tables(&self, preset: Option<Preset>) {
        for name in Study::known_names(&self.analyses) {
            if Study::named(&name, &self.analyses, preset).is_ok_and(|study| study.has_stale_tables()) {
                note(format!(
                    "warning: the tables of {name} are from other settings, or older numerics or measures; run `lego-interp study {name}`"
                ));
            }
        }
    }
}
