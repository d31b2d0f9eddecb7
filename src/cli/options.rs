//! Groups of flags that mean the same in every command.

use std::path::PathBuf;

use crate::study::Study;
use clap::Args;
use data::Result;
use lego::{
    config::Preset,
    runs::{Pick, Run},
};

use super::output::note;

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
