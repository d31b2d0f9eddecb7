//! Merging a preset, files and single overrides into a checked config.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::{Config, GroupChoice, Preset, StoryChoice, TaskConfig, preset};
use crate::task::LETTERS;
use data::{
    Result,
    error::usage,
    names::normal,
    settings::{self, Setting, read_assignment, read_settings, shown, usual_value},
    toml_file::{dotted, unquoted},
};
use model::ModelConfig;
use train::config::RunConfig;

/// Collects settings. Later settings override earlier ones, and all override the preset, wherever the preset is named.
#[derive(Clone, Debug, Default)]
pub struct ConfigBuilder {
    settings: Vec<Setting>,
    /// Defaults that suit the model that training starts from. They lie between the preset and the settings.
    defaults: Vec<Setting>,
    /// The preset of a run whose file was added. That file sets every key, so another preset would be a mere label.
    resolved_for: Option<Preset>,
    /// What the paths in settings are relative to.
    folder: PathBuf,
}

impl ConfigBuilder {
    /// No settings yet: the `compact` preset.
    pub fn new() -> Self {
        Self::default()
    }

    /// Begins with every setting of an existing config.
    pub fn from_config(config: &Config) -> Self {
        Self { settings: dotted(config.to_table()), resolved_for: Some(config.preset), ..Self::default() }
    }

    /// Adds the settings of a TOML file. A run's own `run.toml` will do.
    pub fn file(self, path: &Path) -> Result<Self> {
        let (table, is_a_runs) = read_settings(path)?;
        let builder = self.relative_to(path.parent().unwrap_or(path)).table(table);
        let mut builder =
            builder.map_err(|error| usage!("{}: {error}", path.display()))?.relative_to(Path::new(""));
        if is_a_runs {
            builder.resolved_for = Some(builder.preset()?);
        }
        Ok(builder)
    }

    /// Puts these values in place of the preset's. Any setting wins over them, whenever it is given.
    pub(crate) fn with_defaults(self, defaults: Table) -> Self {
        Self { defaults: dotted(defaults), ..self }
    }

    pub(crate) fn without_aids(self) -> Result<Self> {
        self.table(Table::from_iter([("aids".to_owned(), preset::compact()["aids"].clone())]))
    }

    /// Adds one `key=value`, such as `train.epochs=20`, `train.lr=[7e-4,3e-4]` or `model.arch=bert`.
    pub fn set(self, assignment: &str) -> Result<Self> {
        let (key, value) = read_assignment(assignment)?;
        self.value(key, value)
    }

    /// Sets the whole `[model]` section.
    pub fn model(self, model: &ModelConfig) -> Self {
        self.section("model", model)
    }

    /// Sets the whole `[task]` section.
    pub fn task(self, task: &TaskConfig) -> Self {
        self.section("task", task)
    }

    fn section(mut self, name: &str, section: &impl serde::Serialize) -> Self {
        let section = Value::try_from(section).expect("a checked config holds only what TOML can");
        self.settings.extend(dotted(Table::from_iter([(name.to_owned(), section)])));
        self
    }

    pub(crate) fn relative_to(self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self }
    }

    pub fn table(self, table: Table) -> Result<Self> {
        dotted(table).into_iter().try_fold(self, |builder, (key, value)| builder.value(&key, value))
    }

    /// Checks one setting alone, so that an error can name its key.
    pub fn value(mut self, key: &str, value: Value) -> Result<Self> {
        let key = normal(key);
        let is_text = usual_value(&key, &dotted(preset::compact()))?.is_str();
        let shown = shown(&key, &value);
        // The file's contents are copied into the config, so that the run never needs the file again.
        let value = match (key.as_str(), value.as_str()) {
            ("task.group", Some(text)) => GroupChoice::open(text, &self.folder)?.into(),
            ("task.story", Some(text)) => StoryChoice::open(text, &self.folder)?.into(),
            _ if is_text => value,
            _ => unquoted(value),
        };
        let setting = (key, value);
        merged([&setting]).map_err(|error| usage!("{shown}: {error}"))?;
        self.settings.push(setting);
        Ok(self)
    }

    /// The preset that the settings so far name.
    pub fn preset(&self) -> Result<Preset> {
        Ok(merged(&self.settings)?.preset)
    }

    /// One setting's value as a config would write it, unless it names a file.
    pub(crate) fn canonical(&self, key: &str, value: Value) -> Result<Value> {
        let alone = Self::new().relative_to(&self.folder).value(key, value.clone())?;
        let found =
            dotted(merged(&alone.settings)?.to_table()).into_iter().find(|(known, _)| *known == normal(key));
        Ok(found
            .map(|(_, found)| found)
            .filter(|found| !(found.is_array() && value.is_str()))
            .unwrap_or(value))
    }

    /// Whether `strategy.weight` was set, and not merely inherited from a run of another strategy.
    fn gives_weight_for(&self, config: &Config) -> bool {
        let Some(at) = self.settings.iter().rposition(|(key, _)| key == "strategy.weight") else {
            return false;
        };
        let is_inherited = self.resolved_for.is_some()
            && self.settings[..at].iter().all(|(key, _)| key != "strategy.weight");
        !is_inherited
            || merged(&self.settings[..at]).is_ok_and(|then| then.strategy.name == config.strategy.name)
    }

    pub fn build(&self) -> Result<Config> {
        let asked = merged(&self.settings)?;
        if let Some(own) = self.resolved_for.filter(|&own| own != asked.preset) {
            return Err(usage!(
                "the settings are those of a whole `{own}` run, so the preset `{}` would change nothing; leave one out",
                asked.preset
            ));
        }
        let changes = dotted(asked.preset.changes(asked.model.arch));
        let mut config = merged(changes.iter().chain(&self.defaults).chain(&self.settings))?;
        let model = &mut config.model;
        if model.feed_forward == 0 {
            model.feed_forward = model.width.saturating_mul(2);
        }
        if model.init_std == 0.0 {
            // Gives a narrow model the signal size that 0.02 gives at width 768.
            model.init_std = 0.02 * (768.0 / model.width as f64).sqrt();
        }
        if config.task.variables == 0 {
            config.task.variables = config.task.length.max(LETTERS);
        }
        if !self.gives_weight_for(&config) {
            config.strategy.weight = config.strategy.name.usual_weight();
        }
        config.check()?;
        Ok(config)
    }
}

/// The `compact` preset with settings of known keys laid over it.
fn merged<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Result<Config> {
    settings::merged(preset::compact(), settings)
}
