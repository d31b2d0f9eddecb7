//! The options that make up a run's config.

use std::path::PathBuf;

use serde::Deserialize;

use data::{Result, error::require, settings::read_assignment, toml_file::parse_toml};
use lego::config::{ConfigBuilder, DeviceName, EngineChoice, Precision, Preset, StrategyName};
use model::Arch;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Override one setting, such as train.epochs=20. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

impl Settings {
    pub fn are_given(&self) -> bool {
        self.config.is_some() || !self.set.is_empty()
    }

    /// Whether the file or --set has an `[[experience]]`.
    pub fn are_of_text(&self) -> Result<bool> {
        let mut settings = self.config.as_deref().map(parse_toml).transpose()?.unwrap_or_default();
        for assignment in &self.set {
            settings.extend([read_assignment(assignment).map(|(key, value)| (key.to_owned(), value))?]);
        }
        Ok(text::is_text(&settings))
    }

    /// Lays the file, then the settings of other flags, then --set over earlier settings.
    pub fn over(
        &self,
        builder: ConfigBuilder,
        flags: impl IntoIterator<Item = String>,
    ) -> Result<ConfigBuilder> {
        require!(
            !self.are_of_text()?,
            "these settings have an [[experience]] of text, and this command is only for LEGO"
        );
        let builder = self.config.iter().try_fold(builder, |builder, path| builder.file(path))?;
        flags.into_iter().chain(self.set.clone()).try_fold(builder, |builder, setting| builder.set(&setting))
    }
}

/// A config: a preset, then a file, then flags, then --set.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct ConfigOptions {
    /// The default settings for LEGO: compact, narrow, structured, tokens, paper or looped [default: compact]
    #[arg(long)]
    pub preset: Option<Preset>,
    /// The model family. LEGO takes albert or bert. Text takes any family, such as gpt2, llama or bert
    /// [default: albert for LEGO; gpt2 for text]
    #[arg(long)]
    pub arch: Option<String>,
    /// The continual-learning strategy: none, joint, reservoir, lwf, der, ewc, attention or generative
    #[arg(long)]
    pub strategy: Option<StrategyName>,
    /// The seed for the initial weights, the data and dropout [default: 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    #[command(flatten)]
    #[serde(flatten)]
    pub settings: Settings,
    /// The number of CPU threads, or 0 for one per core [default: 1; 0 for the paper preset and for large
    /// text models]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// The device to train on: cpu or cuda [default: cpu]
    #[arg(long)]
    pub device: Option<DeviceName>,
    /// The engine that computes the training steps: auto, fused or libtorch [default: auto]
    #[arg(long)]
    pub engine: Option<EngineChoice>,
    /// The training precision: f32 or bf16 [default: f32]
    #[arg(long)]
    pub precision: Option<Precision>,
}

impl ConfigOptions {
    /// Lays the options over earlier settings of LEGO.
    pub fn over(&self, builder: ConfigBuilder) -> Result<ConfigBuilder> {
        if let Some(Err(error)) = self.arch.as_deref().map(str::parse::<Arch>) {
            require!(
                self.settings.are_of_text()?,
                "{error}; other families train on a config that has an [[experience]]"
            );
        }
        self.settings.over(builder, self.flags())
    }

    /// The flags as settings, such as `seed=3`.
    pub(super) fn flags(&self) -> impl Iterator<Item = String> {
        fn flag(key: &str, value: Option<impl std::fmt::Display>) -> Option<String> {
            value.map(|value| format!("{key}={value}"))
        }
        let flags = [
            flag("preset", self.preset),
            flag("model.arch", self.arch.as_ref()),
            flag("strategy.name", self.strategy),
            flag("seed", self.seed),
            flag("compute.threads", self.threads),
            flag("compute.device", self.device),
            flag("compute.engine", self.engine),
            flag("compute.precision", self.precision),
        ];
        flags.into_iter().flatten()
    }
}
