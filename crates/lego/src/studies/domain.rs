//! How a study configures, trains and opens LEGO runs.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::atomic::AtomicBool,
    time::SystemTime,
};

use data::{
    Result,
    analysis::{Rows, Table},
    error::require,
    store::read_index,
};
use serde_json::{Value, json};
use study::{Cache, Domain, Hardware, Level, LevelOf, Measure as _, Plot, Source, Status, StudyRun};
use train::{
    Addition, Task, Training,
    config::RunConfig,
    runs::{NUMERICS, numerics_of},
};

use super::{Measure, Study, built_in, shared, usual_plots::usual_plot};
use crate::{
    causal::resamples_edges,
    config::{Config, ConfigBuilder, Preset},
    runs::Run,
    task::Story,
    train::TimeEstimator,
};

/// Runs on continual LEGO, as the [`Domain`] of a study.
#[derive(Clone, Debug, PartialEq)]
pub struct Lego;

impl Domain for Lego {
    type Settings = ConfigBuilder;
    type Preset = Preset;
    type Config = Config;
    type Run = Run;
    type Measure = Measure;

    const NAME: &str = "lego";
    const BUILT_IN: &[(&str, &str)] = built_in::STUDIES;
    const NUMERICS: u32 = NUMERICS;

    fn settings(file: Option<&Path>, folder: &Path) -> Result<ConfigBuilder> {
        Ok(file.into_iter().try_fold(ConfigBuilder::new(), ConfigBuilder::file)?.relative_to(folder))
    }

    fn set(settings: ConfigBuilder, more: toml::Table) -> Result<ConfigBuilder> {
        settings.table(shared::with_own_strategy(more))
    }

    fn preset(settings: &ConfigBuilder) -> Result<Preset> {
        settings.preset()
    }

    fn canonical(settings: &ConfigBuilder, key: &str, value: toml::Value) -> Result<toml::Value> {
        shared::own_strategy_in(key, &value)
            .map_or_else(|| settings.canonical(key, value.clone()), |name| Ok(name.into()))
    }

    fn config(settings: &ConfigBuilder) -> Result<Config> {
        let config = settings.build()?;
        require!(
            config.init.run.is_empty(),
            "a study starts from random weights; leave out init.run, and use `train --init` for each seed"
        );
        Ok(config)
    }

    fn identity(config: &Config) -> String {
        format!("numerics = {}\n{}", numerics_of(config), RunConfig::departures(config))
    }

    fn describe(config: &Config) -> Value {
        let model = &config.model;
        json!({
            "arch": model.arch, "layers": model.layers, "heads": model.heads, "width": model.width,
            "preset": config.preset, "encoding": config.task.encoding, "aids": config.aids.summary(),
            "precision": config.compute.precision,
            "epochs": config.train.epochs, "test_chains": config.task.test_chains, "inputs": config.record.inputs,
        })
    }

    fn hardware(config: &Config) -> Hardware {
        shared::hardware(&config.compute)
    }

    fn sharing_key(config: &Config) -> Option<String> {
        config.sharing_key()
    }

    fn train(
        config: &Config,
        folder: &Path,
        similar: Vec<(&Config, PathBuf)>,
        stop: &AtomicBool,
        progress: &dyn Fn(f64),
    ) -> Result<()> {
        Addition::default().finish(Training::new(config, folder).along_with(similar), stop, progress)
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

    fn measure(measure: Measure, run: &Run, _: &Config) -> Result<Table> {
        measure.of(run)
    }

    fn variants(config: &Config) -> Vec<Config> {
        let variant = |compute| Config { compute, ..config.clone() };
        shared::compute_variants(&config.compute).into_iter().map(variant).collect()
    }

    fn has_outdated_measures(study: &Study) -> bool {
        let Ok(verdicts) = read_index(&study.folder.join(Measure::Explain.file())) else { return false };
        let lacks = |name: &str| !verdicts.columns().iter().any(|column| column == name);
        // A table without `close_call` has no control for its interchange. One without `edges` removed the edges
        // of five-token models, which breaks them.
        lacks("close_call") || (lacks("edges") && study.configs().any(resamples_edges))
    }

    fn warnings(configs: Vec<&Config>) -> Vec<String> {
        configs.into_iter().flat_map(|config| config.warnings(config.task.length)).collect()
    }

    fn caption(runs: &Table) -> Result<Option<String>> {
        let aids = runs.rows().distinct("aids")?.join(" or ");
        Ok((aids != "none").then(|| format!("Aids: {aids}.")))
    }

    fn levels(mut configs: Vec<&Config>) -> LevelOf {
        configs.dedup_by(|one, other| one.task == other.task);
        let stories = Vec::from_iter(configs.into_iter().map(Config::story));
        Box::new(move |column, rows| level(column, rows, &stories))
    }

    fn usual_plot(study: &Study, measure: Measure, source: &Source) -> Result<Option<Plot>> {
        usual_plot(study, measure, source)
    }
}

/// A column's chance or uniform level, if it is the same for all these rows.
fn level(column: &str, rows: &Rows<'_>, stories: &[Story]) -> Option<Level> {
    let (name, levels) = match column {
        "previous_clause_mass" | "mass" => ("uniform", rows.numbers("uniform_mass").ok()?),
        "first_clause_concentration" => ("uniform", rows.numbers("uniform_concentration").ok()?),
        "accuracy" => ("chance", chance_accuracies(rows, stories)?),
        _ => return None,
    };
    let first = *levels.first()?;
    levels.iter().all(|level| (level - first).abs() < 1e-4).then_some((name, first))
}

fn chance_accuracies(rows: &Rows<'_>, stories: &[Story]) -> Option<Vec<f64>> {
    let mut chances = Vec::new();
    for (place, _) in rows.groups(&["tested_on", "position"]).ok()? {
        for story in stories {
            chances.push(story.test_set(place[0]).ok()?.graph.chance(&story.group, place[1].parse().ok()?));
        }
    }
    Some(chances)
}

/// The seconds that each run would take from its start: 0 if it is trained, and `None` if it cannot run here.
pub fn estimate_seconds(study: &Study, cache: &Cache) -> Vec<Option<f64>> {
    let (mut estimator, mut leaders) = (TimeEstimator::default(), HashMap::new());
    let estimate = |run: &StudyRun<Lego>| {
        if matches!(cache.status(&run.job), Status::Finished | Status::Unmeasured) {
            return Some(0.0);
        }
        let config = &run.job.config;
        let leader = config.sharing_key().and_then(|key| leaders.insert(key, config.clone()));
        estimator.seconds_after(config, leader.map_or(0, |leader| leader.shared_steps(config))).ok()
    };
    study.runs.iter().map(estimate).collect()
}
