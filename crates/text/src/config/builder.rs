//! Merging a file and single overrides into a checked config.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use toml::{Table, Value};

use super::{
    Config, DataFile, InitConfig,
    defaults::{Survey, fill_in},
    keys::{self, LISTS, fixed_defaults, lay_in_list},
};
use crate::{ExperienceConfig, Run, TextTask, task::Opened};
use data::{
    Result,
    error::{require, usage},
    names::normal,
    settings::{Setting, lay, read_assignment, read_settings, shown},
    toml_file::dotted,
};
use hub::RunSnapshot;
use train::config::RunConfig;

/// What reading the data and the start adds to a config.
#[derive(Clone, Debug)]
struct Found {
    survey: Survey,
    init: InitConfig,
    files: Vec<DataFile>,
}

/// Collects settings; later ones override earlier ones.
#[derive(Clone, Debug, Default)]
pub struct ConfigBuilder {
    settings: Vec<Setting>,
    /// What the paths in settings are relative to.
    folder: PathBuf,
    /// Shared by clones, so that a study reads each data set and each start once.
    found: Arc<Mutex<HashMap<String, Found>>>,
}

impl ConfigBuilder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Begins with every setting of an existing config.
    pub fn from_config(config: &Config) -> Self {
        Self { settings: settings_of(config), ..Self::default() }
    }

    /// Adds the settings of a TOML file, whose paths start at its folder. A run's own `run.toml` will do.
    pub fn file(mut self, path: &Path) -> Result<Self> {
        let (table, is_a_runs) = read_settings(path)?;
        let (outer, folder) = (self.folder.clone(), path.parent().unwrap_or(path));
        let in_file = |error| usage!("{}: {error}", path.display());
        if !is_a_runs {
            return Ok(self.relative_to(folder).table(table).map_err(in_file)?.relative_to(&outer));
        }
        let config = Config::from_table(table).map_err(in_file)?.read_from(folder)?;
        // Another strategy must get its own defaults.
        let usual = super::keys::section(train::config::StrategyConfig::usual_on_text(config.strategy.name));
        let is_usual = |(key, value): &Setting| {
            key.strip_prefix("strategy.").is_some_and(|key| key != "name" && usual.get(key) == Some(value))
        };
        let settings = settings_of(&config).into_iter();
        self.settings.extend(settings.filter(|setting| !is_usual(setting)));
        Ok(self)
    }

    /// Makes the paths of later settings start at a folder.
    #[must_use]
    pub fn relative_to(self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self }
    }

    /// Adds one `key=value`, such as `train.epochs=20` or `experience.2.train=more.jsonl`.
    pub fn set(self, assignment: &str) -> Result<Self> {
        let (key, value) = read_assignment(assignment)?;
        self.value(key, value)
    }

    /// Starts from `hf:NAME`, a model's folder or a text run's snapshot, instead of from random weights.
    pub fn start_from(self, name: &str) -> Result<Self> {
        self.value("init.run", name.into())
    }

    pub fn table(self, mut table: Table) -> Result<Self> {
        // `[lora]` asks for a LoRA even with no key under it.
        for (_, value) in table.iter_mut().filter(|(key, _)| normal(key) == "lora") {
            if value.as_table().is_some_and(Table::is_empty) {
                *value = true.into();
            }
        }
        let mut settings = dotted(table);
        // A new start discards the step and the digest of an earlier one, so it must come before its own.
        settings.sort_by_key(|(key, _)| normal(key) != "init.run");
        settings.into_iter().try_fold(self, |builder, (key, value)| builder.value(&key, value))
    }

    /// Checks one setting alone, so that an error can name its key.
    pub fn value(mut self, key: &str, value: Value) -> Result<Self> {
        if let Value::Table(_) = value {
            return self.table(Table::from_iter([(key.to_owned(), value)]));
        }
        let setting @ (key, value) = &keys::read(key, value, &self.folder)?;
        // An entry of a list is whole only once all settings are in.
        if !LISTS.iter().any(|list| key.starts_with(list)) {
            config_of(std::slice::from_ref(setting))
                .map_err(|error| usage!("{}: {error}", shown(key, value)))?;
        }
        if key == "init.run" && self.settings.iter().rfind(|(earlier, _)| earlier == key) != Some(setting) {
            self.settings
                .retain(|(earlier, _)| !["init.run", "init.step", "init.sha256"].contains(&earlier.as_str()));
        }
        self.settings.push(setting.clone());
        Ok(self)
    }

    /// One setting's value as a config would write it, unless it names a file or a model.
    pub fn canonical(&self, key: &str, value: Value) -> Result<Value> {
        let alone = Self::new().relative_to(&self.folder).value(key, value.clone())?;
        let key = normal(key);
        if LISTS.iter().chain(&["init", "model.tokenizer"]).any(|start| key.starts_with(start)) {
            return Ok(value);
        }
        let written = dotted(config_of(&alone.settings)?.to_table());
        Ok(written.into_iter().find(|(known, _)| *known == key).map_or(value, |(_, found)| found))
    }

    /// The settings as they were given, checked as far as that takes no file.
    fn asked(&self) -> Result<Config> {
        let config = resolved(&self.settings)?;
        let is_set = |value: &Value| ![Value::from(""), 0.into(), false.into()].contains(value);
        if let Some((key, _)) =
            self.settings.iter().find(|(key, value)| key.starts_with("init.") && is_set(value))
        {
            require!(
                !config.init.run.is_empty(),
                "{key} describes a start, and none is named; set init.run, or leave it out"
            );
        }
        config.model.as_ref().map(hub::Architecture::check).transpose()?;
        config.lora.as_ref().map(hub::LoraConfig::check).transpose()?;
        Ok(config)
    }

    /// The experiences are those that were `asked` for, since no default concerns them.
    fn completed(&self, asked: &Config, Found { survey, init, files }: Found) -> Result<Config> {
        let mut settings = self.settings.clone();
        fill_in(&mut settings, &survey, config_of)?;
        let config = Config { init, files, experiences: asked.experiences.clone(), ..config_of(&settings)? };
        config.check().map(|()| config)
    }

    /// Reads the data and the start, unless a clone of this builder has, and fills in the defaults that suit them.
    pub fn build(&self) -> Result<Config> {
        let asked = self.asked()?;
        let Config { model, init, experiences, train, lora, .. } = &asked;
        let key = format!("{:?}", (model, init, experiences, train.loss, &train.freeze, lora));
        let mut known = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.contains_key(&key) {
            known.insert(key.clone(), Found::of(&Opened::new(&asked, None)?, &asked));
        }
        self.completed(&asked, known[&key].clone())
    }

    /// [`ConfigBuilder::build`] and then [`TextTask::open`], with only one reading of the data and the start.
    pub fn open(&self, folder: &Path) -> Result<TextTask> {
        let asked = self.asked()?;
        let opened = Opened::new(&asked, Some(folder))?;
        TextTask::of(self.completed(&asked, Found::of(&opened, &asked))?, opened, folder)
    }
}

impl Found {
    fn of(opened: &Opened, asked: &Config) -> Self {
        Self { survey: opened.survey(asked), init: opened.init.clone(), files: opened.files() }
    }
}

/// The digests of the data are left out, since they are found anew.
fn settings_of(config: &Config) -> Vec<Setting> {
    dotted(config.to_table()).into_iter().filter(|(key, _)| key != "file").collect()
}

fn resolved(settings: &[Setting]) -> Result<Config> {
    let mut config = config_of(settings)?;
    ExperienceConfig::resolve(&mut config.experiences, Path::new(""))?;
    if !config.init.run.is_empty()
        && let Ok(Some(RunSnapshot { run, .. })) = RunSnapshot::find(&config.init.run)
    {
        let start = Run::open(&run)?;
        let Config { experiences, seed, .. } = start.config();
        config.experiences.iter_mut().for_each(|one| one.keep_split_of(experiences, *seed));
    }
    Ok(config)
}

/// The fixed defaults with settings laid over them.
fn config_of(settings: &[Setting]) -> Result<Config> {
    let mut table = fixed_defaults();
    for (key, value) in settings {
        let in_list = key.split_once('.').filter(|(list, _)| LISTS.contains(list));
        match (in_list.and_then(|(list, rest)| Some((list, rest.rsplit_once('.')?))), key.as_str(), value) {
            (Some((list, (entry, field))), ..) => {
                let mut entries = table[list].as_array().cloned().unwrap_or_default();
                lay_in_list(&mut entries, list, entry, field, value.clone())?;
                table[list] = entries.into();
            }
            (_, "lora", Value::Boolean(true)) => drop(table.entry("lora").or_insert(Table::new().into())),
            (_, "lora", Value::Boolean(false)) => drop(table.remove("lora")),
            _ => lay(&mut table, key, value.clone()),
        }
    }
    let step = table["init"].as_table_mut().and_then(|init| init.remove("step"));
    if let Some((step, run)) = step.zip(table["init"]["run"].as_str().filter(|run| !run.is_empty())) {
        require!(step.is_integer(), "init.step must be the step of a snapshot, not {step}");
        table["init"]["run"] = format!("{run}@step-{step}").into();
    }
    Config::of_whole_table(table)
}
