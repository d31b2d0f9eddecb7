//! A stored run on text.

mod curves;
mod metrics;
mod verdict;

use std::{ops::Deref, path::Path};

pub use metrics::{EndScore, METRICS};
pub use verdict::OldSkill;

use crate::{Config, Experiences, task::refuse_changed_files};
use data::{
    Error, Result,
    error::{require, suggest, usage},
};
use hub::{Checkpoint, Loading};
use train::runs::{self, Pick};

/// A text run's config, logs and snapshots. It may still be training.
#[derive(Clone, Debug)]
pub struct Run {
    stored: runs::Run<Config>,
    /// With absolute paths.
    config: Config,
}

impl Deref for Run {
    type Target = runs::Run<Config>;

    fn deref(&self) -> &Self::Target {
        &self.stored
    }
}

impl Run {
    /// Opens a run by its path, or by its name under `checkpoints/`. No weights and no examples are read.
    pub fn open(run: impl AsRef<Path>) -> Result<Self> {
        let stored = runs::Run::<Config>::open(run)?;
        Ok(Self { config: stored.config().clone().read_from(&stored.location())?, stored })
    }

    /// The run that a checkpoint is a snapshot of, if it is one.
    pub fn of(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        checkpoint.snapshot.as_ref().map(|snapshot| Self::open(&snapshot.run)).transpose()
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Looks for the examples where this config, which must have the run's identity, has them.
    pub(crate) fn with_data_of(self, config: &Config) -> Self {
        let Config { experiences, files, .. } = config.clone();
        Self { config: Config { experiences, files, ..self.config }, ..self }
    }

    pub fn checkpoint(&self, pick: Pick, loading: Loading) -> Result<Checkpoint> {
        let snapshot = self.snapshot(pick)?;
        let checkpoint =
            Checkpoint::open(format!("{}@step-{}", self.location().display(), snapshot.step), loading)?;
        Ok(checkpoint.named(&format!("{}@{}", self.name(), snapshot.label)))
    }

    /// The index of the experience with this name, or with this number from 1.
    pub fn index_of(&self, experience: &str) -> Result<usize> {
        let (names, typed) = (self.config.names(), experience.trim().to_lowercase());
        let numbered = || typed.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < names.len());
        names.iter().position(|name| name.to_lowercase() == typed).or_else(numbered).ok_or_else(|| {
            usage!("{} has no experience `{experience}`; {}", self.name(), suggest(&typed, &names))
        })
    }

    /// Reads the run's examples, and refuses a file that has changed. Fit a set to a checkpoint before using it.
    pub fn experiences(&self) -> Result<Experiences> {
        if let Some(file) = self.config.files.iter().find(|file| !file.path.exists()) {
            let problem = format!(
                "is gone, and holds examples of the run {}; put it back, or correct its path under [[experience]] in \
                 the run's run.toml",
                self.name()
            );
            return Err(Error::file(&file.path, problem));
        }
        let experiences = Experiences::open(&self.config.experiences, self.config.seed)?;
        refuse_changed_files(&self.config, &experiences).map(|()| experiences)
    }

    fn require_evaluations(&self) -> Result<data::analysis::Table> {
        let table = self.accuracy()?;
        require!(
            !table.cells().is_empty(),
            "{} has not been evaluated yet; let it train, or finish it with `train --resume`",
            self.name()
        );
        Ok(table)
    }
}
