//! A run of either kind.

use std::path::Path;

use data::Result;
use train::runs::Snapshot;

#[derive(Clone, Debug)]
pub enum AnyRun {
    Lego(Box<lego::runs::Run>),
    Text(Box<text::Run>),
}

impl AnyRun {
    /// Opens a run by its path, by its name under `checkpoints/`, or by a built-in name.
    pub fn open(run: impl AsRef<Path>) -> Result<Self> {
        Ok(match hub::text_run(&run) {
            Some(_) => Self::Text(text::Run::open(run)?.into()),
            None => Self::Lego(lego::runs::Run::open(run)?.into()),
        })
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Lego(run) => run.name(),
            Self::Text(run) => run.name(),
        }
    }

    /// All snapshots, earliest first.
    pub fn snapshots(&self) -> &[Snapshot] {
        match self {
            Self::Lego(run) => run.snapshots(),
            Self::Text(run) => run.snapshots(),
        }
    }
}
