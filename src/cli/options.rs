//! Groups of flags that mean the same in every command.

use std::path::{Path, PathBuf};

use crate::{
    jobs::{AnyModel, InputKind, lego_snapshot, short_name},
    study::Study,
};
use clap::Args;
use data::{
    Result,
    error::require,
    store::{shipped, split_snapshot},
};
use lego::{
    config::Preset,
    runs::{Pick, Run},
};

use super::output::note;

/// A run, and one of its snapshots.
#[derive(Args)]
pub struct SnapshotOptions {
    /// A run folder, a name under checkpoints/, or the built-in run7. Add @after-K or @step-N to choose a
    /// snapshot. With texts or pairs, you can also give a Hugging Face folder, hf:NAME[@REVISION] or an
    /// imported model
    #[arg(long, value_name = "RUN")]
    pub ckpt: PathBuf,
    /// Use the snapshot saved after experience K [default: the last snapshot]
    #[arg(long, value_name = "K")]
    after: Option<usize>,
    /// Use the snapshot saved at training step N
    #[arg(long, value_name = "N", conflicts_with = "after")]
    step: Option<u64>,
}

/// A model's name with the snapshot that `--after` or `--step` chooses.
pub fn snapshot_name(ckpt: &Path, after: Option<usize>, step: Option<u64>) -> Result<PathBuf> {
    let (flag, label) = match (after, step) {
        (Some(after), _) => ("--after", format!("@after-{after}")),
        (_, Some(step)) => ("--step", format!("@step-{step}")),
        _ => return Ok(ckpt.to_owned()),
    };
    let typed = ckpt.display();
    require!(
        hub::text_run(ckpt).is_some() || !hub::is_pretrained(ckpt),
        "{flag} chooses a snapshot of a run, and {typed} is a pretrained model; for one on the hub, write hf:NAME@REVISION"
    );
    require!(split_snapshot(ckpt).1.is_none(), "{typed} names a snapshot already; leave {flag} out");
    let mut name = ckpt.components().collect::<PathBuf>().into_os_string();
    name.push(label);
    Ok(name.into())
}

impl SnapshotOptions {
    pub fn is_run_on_text(&self) -> bool {
        hub::text_run(&self.ckpt).is_some()
    }

    /// `is_given` says whether the command has texts or pairs.
    pub fn input_kind(&self, is_given: bool) -> InputKind {
        InputKind::of(self.is_run_on_text(), is_given)
    }

    /// `--ckpt`, with the snapshot that `--after` or `--step` chooses: the name that opens the model.
    pub fn name(&self) -> Result<PathBuf> {
        snapshot_name(&self.ckpt, self.after, self.step)
    }

    /// What titles and file names call the model that these flags opened.
    pub fn short_name(&self, model: AnyModel<'_>) -> String {
        if self.is_run_on_text() { model.short_name() } else { short_name(&self.ckpt) }
    }

    /// A LEGO run, and the chosen snapshot.
    pub fn lego(&self) -> Result<(Run, Pick)> {
        self.name()?;
        lego_snapshot(&self.ckpt).map(|(run, named)| (run, named.unwrap_or(self.pick())))
    }

    fn pick(&self) -> Pick {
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
    /// The folder that holds studies and tables
    #[arg(long, value_name = "DIR", default_value = shipped::ANALYSES)]
    pub analyses: PathBuf,
}

impl Analyses {
    /// The folder to read. If that is the shipped one, the user is told so.
    pub fn or_shipped(&self, shipped: Option<PathBuf>, subject: &str) -> PathBuf {
        shipped.inspect(|_| note(shipped::tables_note(subject))).unwrap_or_else(|| self.analyses.clone())
    }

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
