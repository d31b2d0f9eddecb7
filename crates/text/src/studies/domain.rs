//! How a study configures, trains and opens runs on text.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::atomic::AtomicBool,
    time::SystemTime,
};

use data::{
    Error, Result,
    analysis::{Rows, Table},
    error::usage,
    names::normal,
    store::names_in,
};
use lego::studies::{compute_variants, hardware, own_strategy_in, with_own_strategy};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use study::{Domain, Hardware, Level, LevelOf, Plot, Source};
use train::{
    Addition, Training,
    config::RunConfig,
    runs::{NUMERICS, numerics_of},
};

use super::{Measure, Study, usual_plots::usual_plot};
use crate::{Config, ConfigBuilder, Experiences, Run, TextTask};

/// Runs on experiences of text, as the [`Domain`] of a study.
#[derive(Clone, Debug, PartialEq)]
pub struct Text;

/// Text has no presets, so no name is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct NoPreset;

impl std::str::FromStr for NoPreset {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Err(usage!("only LEGO has presets, and this study has an [[experience]] of text; leave `{name}` out"))
    }
}

impl TryFrom<String> for NoPreset {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

impl std::fmt::Display for NoPreset {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad("none")
    }
}

/// `init = NAME` is short for `init.run = NAME`.
fn whole_key<'a>(key: &'a str, value: &toml::Value) -> &'a str {
    if normal(key) == "init" && value.is_str() { "init.run" } else { key }
}

/// The SHA-256 of the tokenizer's files in a folder; `None` for a tokenizer on the hub.
fn tokenizer_digest(folder: &Path) -> Option<String> {
    let mut names = names_in(folder).ok()?;
    names.retain(|name| ["token", "vocab", "merges", "template"].iter().any(|part| name.contains(part)));
    names.sort();
    let mut hash = Sha256::new();
    for name in &names {
        hash.update(name);
        hash.update(Sha256::digest(std::fs::read(folder.join(name)).ok()?));
    }
    (!names.is_empty()).then(|| format!("sha256:{:x}", hash.finalize()))
}

impl Domain for Text {
    type Settings = ConfigBuilder;
    type Preset = NoPreset;
    type Config = Config;
    type Run = Run;
    type Measure = Measure;

    const NAME: &str = "text";
    const NUMERICS: u32 = NUMERICS;
    const BUILT_IN: &[(&str, &str)] = &[
        ("facts", include_str!("../../../../analyses/facts/study.toml")),
        ("lego-text", include_str!("../../../../analyses/lego-text/study.toml")),
    ];
    // Reading the study has fetched every start and tokenizer. A compute node may have no network to ask.
    const TASK_VARIABLES: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "1")];

    fn settings(file: Option<&Path>, folder: &Path) -> Result<ConfigBuilder> {
        Ok(file.into_iter().try_fold(ConfigBuilder::new(), ConfigBuilder::file)?.relative_to(folder))
    }

    fn set(settings: ConfigBuilder, more: toml::Table) -> Result<ConfigBuilder> {
        let more = with_own_strategy(more);
        settings
            .table(more.into_iter().map(|(key, value)| (whole_key(&key, &value).to_owned(), value)).collect())
    }

    fn preset(_: &ConfigBuilder) -> Result<NoPreset> {
        Ok(NoPreset)
    }

    fn canonical(settings: &ConfigBuilder, key: &str, value: toml::Value) -> Result<toml::Value> {
        if let Some(name) = own_strategy_in(key, &value) {
            return Ok(name.into());
        }
        Ok(match settings.canonical(whole_key(key, &value), value.clone())? {
            // An empty cell would read as a missing value.
            toml::Value::String(name) if name.is_empty() => "none".into(),
            label => label,
        })
    }

    fn config(settings: &ConfigBuilder) -> Result<Config> {
        settings.build()
    }

    fn identity(config: &Config) -> String {
        let mut config = config.clone();
        if let Some(tokenizer) = config.model.as_mut().and_then(|model| model.tokenizer.as_mut()) {
            *tokenizer = tokenizer_digest(tokenizer.as_ref()).unwrap_or_else(|| tokenizer.clone());
        }
        format!("text, numerics = {}\n{}", numerics_of(&config), config.identity())
    }

    fn describe(config: &Config) -> Value {
        json!({
            "start": config.start_name(), "experiences": config.names().join(", "), "loss": config.train.loss,
            "precision": config.compute.precision, "epochs": config.train.epochs, "lr": config.train.lr,
            "batch": config.train.batch, "test_examples": config.record.test_examples, "inputs": config.record.inputs,
        })
    }

    fn hardware(config: &Config) -> Hardware {
        hardware(config.settings().compute)
    }

    fn train(
        config: &Config,
        folder: &Path,
        _: Vec<(&Config, PathBuf)>,
        stop: &AtomicBool,
        progress: &dyn Fn(f64),
    ) -> Result<()> {
        let task = TextTask::open(config, folder)?;
        Addition::default().finish(Training::new(&task, folder), stop, progress)
    }

    fn open(folder: &Path) -> Result<Run> {
        Run::open(folder)
    }

    fn is_finished(run: &Run) -> bool {
        run.is_finished()
    }

    fn fingerprint(run: &Run) -> Result<String> {
        run.fingerprint()
    }

    fn last_written(run: &Run) -> Option<SystemTime> {
        run.last_written()
    }

    fn measure(measure: Measure, run: &Run, config: &Config) -> Result<Table> {
        // The data may have been moved since the run was trained. The study's config says where it is now.
        measure.of(&run.clone().with_data_of(config))
    }

    fn variants(config: &Config) -> Vec<Config> {
        let variant = |compute| Config { compute, ..config.clone() };
        compute_variants(&config.compute).into_iter().map(variant).collect()
    }

    /// Those about the data, such as test examples that are trained on. Each set of experiences is read for one seed.
    fn warnings(configs: Vec<&Config>) -> Vec<String> {
        let mut known = HashSet::new();
        let distinct = configs.into_iter().filter(|config| known.insert(format!("{:?}", config.experiences)));
        let opened = distinct.filter_map(|config| Experiences::open(&config.experiences, config.seed).ok());
        opened.flat_map(|experiences| experiences.warnings()).collect()
    }

    fn levels(_: Vec<&Config>) -> LevelOf {
        Box::new(level)
    }

    fn usual_plot(_: &Study, measure: Measure, source: &Source) -> Result<Option<Plot>> {
        usual_plot(measure, source)
    }
}

/// A column's chance or uniform level. It depends on the test examples, and so is a mean over the seeds.
fn level(column: &str, rows: &Rows<'_>) -> Option<Level> {
    let (name, levels) = match column {
        "accuracy" => ("chance", rows.numbers("chance")),
        "share" => ("flat", rows.numbers("flat_share")),
        "top_five_share" => ("shuffled", rows.numbers("shuffled_top_five_share")),
        _ => ("uniform", rows.numbers(&format!("uniform_{column}"))),
    };
    Some((name, data::analysis::mean(&levels.ok()?)?))
}
