//! Where the figure of a causal command, or of one snapshot, goes.

use serde::Serialize;

use super::{
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::{FigureFile, FigureOut},
};
use crate::jobs::{
    Outcome,
    causal::{CHAINS, GridReport},
};
use data::Result;
use lego::inspect::About;

/// A figure's default name is known only after the work. If that file is refused, the numbers are still printed.
pub fn deliver(outcome: Outcome, file: Result<FigureFile>) -> Delivery {
    match file {
        Ok(file) => Delivery::with_figure(outcome, file, "figure"),
        Err(error) => Outcome { failure: Some(error), ..outcome }.into(),
    }
}

/// `in_name` are the flags that the report's name already shows.
pub fn deliver_grids<T: Serialize>(
    explicit: &ExplicitFlags,
    out: &FigureOut,
    command: &str,
    in_name: &[&str],
    report: &GridReport<T>,
) -> Delivery {
    let grids = &report.grids;
    let in_name = Vec::from_iter(in_name.iter().copied().chain((grids.inputs == CHAINS).then_some("inputs")));
    deliver(report.outcome(), snapshot_figure(explicit, out, command, &in_name, &grids.about, &grids.name))
}

/// The file of a figure of one snapshot, whose name comes first.
pub fn snapshot_figure(
    explicit: &ExplicitFlags,
    out: &FigureOut,
    command: &str,
    in_name: &[&str],
    about: &About,
    name: &str,
) -> Result<FigureFile> {
    let About { run, snapshot, tested_on, length, layers, .. } = about;
    let size = if about.is_stretched { format!("-{length}-clauses-{layers}-layers") } else { String::new() };
    let in_name = [in_name, &["after", "step", "on", "length", "layers"]].concat();
    out.named_after(explicit, &in_name, command, &format!("{run}-{snapshot}-on-{tested_on}-{name}{size}"))
}
