//! What `patch`, `ablate`, `lens` and `circuit` share: they open a model that reads pairs of prompts, or else a LEGO run.

use std::path::{Path, PathBuf};

use clap::{Arg, Command};
use serde::Serialize;

use super::{
    attn_texts::ColumnFlags,
    checkpoint::CheckpointOptions,
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::{Json, SnapshotOptions},
    report::{deliver, deliver_grids},
};
use crate::jobs::{
    AnyModel, InputKind, PairsInput,
    causal::{CausalReport, PairOptions},
};
use data::Result;

#[derive(clap::Args)]
#[command(next_help_heading = None::<&str>, defer(special_flags_last))]
pub struct SweepFlags {
    #[command(flatten)]
    pub out: FigureOut,
    #[command(flatten)]
    json: Json,
    /// A CSV or JSON file with the columns clean, corrupted, correct and incorrect, or the built-in task ioi,
    /// greater-than or agreement. A built-in task gives 32 pairs unless you set --inputs [default: for a run
    /// on text, 32 of the run's own pairs]
    #[arg(long, help_heading = PairOptions::HEADING, display_order = 0)]
    pairs: Option<PathBuf>,
    #[command(flatten, next_help_heading = PairOptions::HEADING)]
    columns: ColumnFlags,
    #[command(flatten, next_help_heading = PairOptions::HEADING)]
    checkpoint: CheckpointOptions,
}

impl SweepFlags {
    pub fn input_kind(&self, snapshot: &SnapshotOptions) -> InputKind {
        snapshot.input_kind(self.pairs.is_some())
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
        with_inputs(snapshot, self.pairs.as_deref(), &self.columns, &self.checkpoint, |model, pairs| {
            let report = match job(model, pairs)? {
                CausalReport::Chains(report) => {
                    return Ok(deliver_grids(explicit, &self.out, command, in_name, &report));
                }
                CausalReport::Pairs(report) => report,
            };
            let (start, mut in_name) = name_on_pairs(
                &snapshot.short_name(model),
                self.pairs.as_deref(),
                pairs,
                &report.pairs.source,
            );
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

/// Opens `--ckpt` as a LEGO run, unless there are pairs or it is a run on text.
pub fn with_inputs<T>(
    snapshot: &SnapshotOptions,
    pairs: Option<&Path>,
    columns: &ColumnFlags,
    checkpoint: &CheckpointOptions,
    work: impl FnOnce(AnyModel<'_>, Option<&PairsInput>) -> Result<T>,
) -> Result<T> {
    let columns = columns.of_file(pairs.is_some())?;
    let pairs = pairs.map(|pairs| PairsInput::read(pairs, &columns)).transpose()?;
    if snapshot.input_kind(pairs.is_some()) != InputKind::Chains {
        return work(AnyModel::Pretrained(&checkpoint.open(&snapshot.name()?)?), pairs.as_ref());
    }
    let (run, pick) = snapshot.lego()?;
    checkpoint.refuse()?;
    work(AnyModel::Snapshot(&run, pick), None)
}

/// The start of a figure's name on pairs, and the flags that need not follow it. Without a `path`, the pairs are those
/// of the run's `experience`.
pub fn name_on_pairs(
    model: &str,
    path: Option<&Path>,
    pairs: Option<&PairsInput>,
    experience: &str,
) -> (String, Vec<&'static str>) {
    let stem = path.map_or(format!("on-{experience}").into(), |path| {
        path.file_stem().unwrap_or_default().to_string_lossy()
    });
    let of_task = matches!(pairs, Some(PairsInput::Task(_))).then_some("pairs");
    let in_name = ["top", "threads", "after", "step", "on"].into_iter().chain(of_task);
    (format!("{model}-{stem}"), in_name.collect())
}
