//! Merging a preset, files and single overrides into a checked config.

use std::path::Path;

use toml::{Table, Value};

use super::{Config, Preset, preset};
use crate::{
    Error, Result,
    error::{suggest, usage},
    names::normal,
};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Collects settings; later ones win, and the preset, wherever it is named, lies beneath them all.
#[derive(Clone, Debug, Default)]
pub struct ConfigBuilder {
    settings: Vec<(String, Value)>,
    /// The preset of a run whose file was added. That file sets every key, so another preset would be a mere label.
    resolved_for: Option<Preset>,
}

impl ConfigBuilder {
    /// No settings yet: the `compact` preset.
    pub fn new() -> Self {
        Self::default()
    }

    /// Begins with every setting of a config.
    pub fn from_config(config: &Config) -> Self {
        Self { settings: dotted(config.to_table()), resolved_for: Some(config.preset) }
    }

    /// Adds the settings of a TOML file. A run's own `run.toml` will do.
    pub fn file(self, path: &Path) -> Result<Self> {
        let mut table = parse_toml(path)?;
        let is_a_runs = table.remove("provenance").is_some();
        table.remove("format");
        let mut builder = self.table(table).map_err(|error| usage!("{}: {error}", path.display()))?;
        if is_a_runs {
            builder.resolved_for = Some(builder.preset()?);
        }
        Ok(builder)
    }

    /// Adds one `key=value`, such as `train.epochs=20`, `train.lr=[7e-4,3e-4]` or `model.arch=bert`.
    pub fn set(self, assignment: &str) -> Result<Self> {
        let (key, text) = assignment.split_once('=').ok_or_else(|| {
            usage!("cannot read the setting `{assignment}`; write it like `train.epochs=20`")
        })?;
        let text = text.trim();
        // People write `.5` and `True`, which TOML does not.
        let value = text.to_lowercase().parse().or_else(|_| text.parse::<f64>().map(Value::from));
        self.value(key, value.unwrap_or_else(|_| Value::from(text)))
    }

    pub(crate) fn table(self, table: Table) -> Result<Self> {
        dotted(table).into_iter().try_fold(self, |builder, (key, value)| builder.value(&key, value))
    }

    /// Checks one setting alone, so that an error can name its key.
    pub(crate) fn value(mut self, key: &str, value: Value) -> Result<Self> {
        let key = normal(key);
        let known: Vec<String> = dotted(preset::compact()).into_iter().map(|(key, _)| key).collect();
        if !known.contains(&key) {
            let last = |key: &str| key.rsplit('.').next().map(str::to_owned);
            let remedy = match known.iter().find(|known| last(known) == last(&key)) {
                Some(misplaced) => format!("did you mean `{misplaced}`?"),
                None => suggest(&key, &known),
            };
            return Err(usage!("unknown setting `{key}`; {remedy}"));
        }
        let setting = (key, value);
        merged([&setting]).map_err(|error| usage!("{} = {}: {error}", setting.0, setting.1))?;
        self.settings.push(setting);
        Ok(self)
    }

    /// The preset that the settings so far name.
    pub(crate) fn preset(&self) -> Result<Preset> {
        Ok(merged(&self.settings)?.preset)
    }

    /// One setting's value as a config would write it.
    pub(crate) fn canonical(key: &str, value: Value) -> Result<Value> {
        let all = dotted(merged(&Self::new().value(key, value.clone())?.settings)?.to_table());
        Ok(all.into_iter().find(|(known, _)| *known == normal(key)).map_or(value, |(_, value)| value))
    }

    /// The finished, checked config.
    pub fn build(&self) -> Result<Config> {
        let asked = merged(&self.settings)?;
        if let Some(own) = self.resolved_for.filter(|&own| own != asked.preset) {
            return Err(usage!(
                "the settings are those of a whole `{own}` run, so the preset `{}` would change nothing; leave one out",
                asked.preset
            ));
        }
        let changes = dotted(asked.preset.changes(asked.model.arch));
        let mut config = merged(changes.iter().chain(&self.settings))?;
        let model = &mut config.model;
        if model.feed_forward == 0 {
            model.feed_forward = model.width.saturating_mul(2);
        }
        if model.init_std == 0.0 {
            // Gives a narrow model the signal size that 0.02 gives at width 768.
            model.init_std = 0.02 * (768.0 / model.width as f64).sqrt();
        }
        config.check()?;
        Ok(config)
    }
}

/// The `compact` preset with settings of known keys laid over it.
fn merged<'a>(settings: impl IntoIterator<Item = &'a (String, Value)>) -> Result<Config> {
    let mut table = preset::compact();
    for (key, value) in settings {
        match key.split_once('.') {
            Some((section, name)) => table[section][name] = value.clone(),
            None => table[key] = value.clone(),
        }
    }
    table.try_into().map_err(|error: toml::de::Error| usage!("{}", error.message()))
}

/// Every value of a nested table under its dotted key.
pub(crate) fn dotted(table: Table) -> Vec<(String, Value)> {
    let flatten = |(key, value): (String, Value)| match value {
        Value::Table(inner) => {
            dotted(inner).into_iter().map(|(name, value)| (format!("{key}.{name}"), value)).collect()
        }
        _ => vec![(key, value)],
    };
    table.into_iter().flat_map(flatten).collect()
}

/// Reads a TOML file that a user wrote.
pub(crate) fn parse_toml(path: &Path) -> Result<Table> {
    if std::fs::metadata(path).map_err(Error::io(path))?.len() > MAX_FILE_BYTES {
        return Err(Error::file(path, "is over 1 MB, so it is no config; give a TOML file of settings"));
    }
    let text = std::fs::read_to_string(path).map_err(Error::io(path))?;
    text.parse().map_err(|error| usage!("{}: {error}", path.display()))
}
