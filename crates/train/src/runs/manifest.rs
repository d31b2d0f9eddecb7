//! `run.toml`: the format version, the whole config, and what computed the run.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::config::{DeviceName, EngineChoice, RunConfig, StrategyName};
use data::{
    Error, Result,
    error::require,
    store::{OpenFile, RUN_MANIFEST, take_format, write_file},
};

/// The kind of a run whose file names none.
const FIRST_KIND: &str = "LEGO";

/// Raised whenever a change alters what training computes, so that no study reuses a run from before it.
pub const NUMERICS: u32 = 1;

/// [`NUMERICS`], plus the changes that alter only some runs, so that all others keep their ids.
pub fn numerics_of(config: &impl RunConfig) -> u32 {
    let settings = config.settings();
    // Numerics 1 estimates EWC's importances with the noise on, and later numerics with it off.
    let is_noisy_ewc = settings.strategy.name == StrategyName::Ewc && settings.has_training_noise();
    NUMERICS + u32::from(is_noisy_ewc && config.experience_count() > 1)
}

/// What computed a stretch of a run. Each field but `version` changes the last bits of a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    /// The steps that had been taken before the stretch.
    pub from_step: u64,
    pub version: String,
    /// [`NUMERICS`], or more if a later change concerned this kind of run alone.
    pub numerics: u32,
    /// `fused` or `libtorch`.
    pub engine: EngineChoice,
    pub device: DeviceName,
    pub threads: usize,
    pub instruction_set: String,
    /// Whether a single head's matrices were multiplied out in advance under attention dropout, which changes the last bits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub folded_dropout: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Manifest<C> {
    pub config: C,
    pub provenance: Vec<Provenance>,
    /// The source of each snapshot, if the run was trained elsewhere.
    pub imported: Vec<String>,
}

impl<C: RunConfig> Manifest<C> {
    pub fn read(file: OpenFile) -> Result<Self> {
        let path = file.path.clone();
        let damaged = |error: &dyn std::fmt::Display| {
            Error::file(&path, format!("{error}; restore the run's own file"))
        };
        let mut table: toml::Table = file.text(16 << 20)?.parse().map_err(|error| damaged(&error))?;
        let kind = table.remove("kind");
        let kind = kind.as_ref().and_then(toml::Value::as_str).unwrap_or(FIRST_KIND);
        require!(
            kind == C::TASK_NAME || !table.contains_key("provenance"),
            "{} is a {kind} run, and this is only for {} runs",
            path.parent().unwrap_or(&path).display(),
            C::TASK_NAME
        );
        take_format(&mut table, C::FORMAT, &path)?;
        let imported = table
            .remove("imported")
            .map(toml::Value::try_into)
            .transpose()
            .map_err(|error| damaged(&error))?;
        // It is written last, so a file that was cut short lacks it, and is not filled in with defaults.
        let provenance =
            table.remove("provenance").ok_or_else(|| damaged(&"has no `provenance`, so it is cut short"))?;
        Ok(Self {
            imported: imported.unwrap_or_default(),
            provenance: provenance.try_into().map_err(|error| damaged(&error))?,
            config: C::from_table(table).map_err(|error| damaged(&error))?,
        })
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let mut table = toml::Table::from_iter([("format".to_owned(), C::FORMAT.into())]);
        table.extend((C::TASK_NAME != FIRST_KIND).then(|| ("kind".to_owned(), C::TASK_NAME.into())));
        table.extend(
            (!self.imported.is_empty()).then(|| ("imported".to_owned(), self.imported.clone().into())),
        );
        table.extend(self.config.to_table());
        let provenance = toml::Value::try_from(&self.provenance)
            .map_err(|error| Error::file(folder, error.to_string()))?;
        table.insert("provenance".to_owned(), provenance);
        write_file(&folder.join(RUN_MANIFEST), table.to_string().as_bytes())
    }
}
