//! What `patch`, `ablate`, `lens` and `circuit` share: they open a pretrained model with pairs, or else a LEGO run.

use std::path::{Path, PathBuf};

use clap::{Arg, Command};
use serde::Serialize;

use super::{
    checkpoint::CheckpointOptions,
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::{Json, SnapshotOptions},
    report::{deliver, deliver_grids},
};
use crate::jobs::{
    AnyModel, PairsInput,
    causal::{CausalReport, PairOptions},
    short_name,
};
use data::Result;

#[derive(clap::Args)]
#[command(next_help_heading = None::<&str>, defer(special_flags_last))]
pub struct SweepFlags {
    #[command(flatten)]
    pub out: FigureOut,
    #[command(flatten)]
    json: Json,
    /// A CSV or JSON Lines file of clean, corrupted, correct and incorrect; or ioi, greater-than or agreement,
    /// which give 32 pairs unless --inputs says otherwise
    #[arg(long, group = "texts", conflicts_with_all = ["after", "step"], help_heading = PairOptions::HEADING, display_order = 0)]
    pairs: Option<PathBuf>,
    #[command(flatten, next_help_heading = PairOptions::HEADING)]
    checkpoint: CheckpointOptions,
}

impl SweepFlags {
    pub fn has_pairs(&self) -> bool {
        self.pairs.is_some()
    }

    /// Opens the model and any pairs, and runs a job on them. `in_name` are the flags that a figure's name on chains
    /// already shows.
    pub fn run<T: Serialize>(
        &self,
        explicit: &ExplicitFlags,
        command: &str,
        snapshot: &SnapshotOptions,
        inputs: Option<usize>,
        in_name: &[&str],
        job: impl for<'a> FnOnce(AnyModel<'a>, Option<&PairsInput>) -> Result<CausalReport<'a, T>>,
    ) -> Result<Delivery> {
        with_inputs(snapshot, self.pairs.as_deref(), &self.checkpoint, |model, pairs| {
            let report = match job(model, pairs)? {
                CausalReport::Chains(report) => {
                    return Ok(deliver_grids(explicit, &self.out, command, in_name, &report));
                }
                CausalReport::Pairs(report) => report,
            };
            let (start, mut in_name) = name_on_pairs(&snapshot.ckpt, self.pairs.as_deref(), pairs);
            in_name.extend(["site", "by", "with", "path-to", "inputs", "save-pairs"]);
            let size = inputs.map(|count| format!("-{count}-pairs")).unwrap_or_default();
            let name = format!("{start}-{}{size}", report.description.name.replace(' ', "-"));
            Ok(deliver(report.outcome(), self.out.named_after(explicit, &in_name, command, &name)))
        })
    }
}

/// Moves the flags for paths, for chains and for pairs to the end. The help, and a figure's default name, follow that order.
pub fn special_flags_last(command: Command) -> Command {
    let is_special = |flag: &&Arg| flag.get_help_heading().is_some_and(|heading| heading != "The figure");
    let mut special = Vec::from_iter(command.get_arguments().filter(is_special).cloned());
    special.sort_by_key(|flag| {
        (flag.get_help_heading() == Some(PairOptions::HEADING), flag.get_display_order())
    });
    special.iter().fold(command, |command, flag| command.mut_arg(flag.get_id(), |flag| flag))
}

/// With pairs, `--ckpt` is opened as a pretrained model; without, as a run.
pub fn with_inputs<T>(
    snapshot: &SnapshotOptions,
    pairs: Option<&Path>,
    checkpoint: &CheckpointOptions,
    work: impl FnOnce(AnyModel<'_>, Option<&PairsInput>) -> Result<T>,
) -> Result<T> {
    match pairs.map(PairsInput::read).transpose()? {
        Some(pairs) => work(AnyModel::Pretrained(&checkpoint.open(&snapshot.ckpt)?), Some(&pairs)),
        None => work(AnyModel::Snapshot(&snapshot.run()?, snapshot.pick()), None),
    }
}

/// The start of a figure's name on pairs, and the flags that need not follow it.
pub fn name_on_pairs(
    ckpt: &Path,
    path: Option<&Path>,
    pairs: Option<&PairsInput>,
) -> (String, Vec<&'static str>) {
    let stem = path.and_then(Path::file_stem).unwrap_or_default().to_string_lossy();
    let of_task = matches!(pairs, Some(PairsInput::Task(_))).then_some("pairs");
    (format!("{}-{stem}", short_name(ckpt)), ["top", "threads"].into_iter().chain(of_task).collect())
}
