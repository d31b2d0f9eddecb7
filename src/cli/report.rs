//! Where the figure of a causal command goes.

use serde::Serialize;

use super::{
    call::Call,
    delivery::Delivery,
    figure_out::{FigureFile, FigureOut},
};
use crate::{
    inspect::About,
    jobs::{
        Outcome,
        causal::{CHAINS, GridReport},
    },
};
use data::Result;

/// A figure's default name is known only after the work. If that file is refused, the numbers are still printed.
pub fn deliver(outcome: Outcome, file: Result<FigureFile>) -> Delivery {
    match file {
        Ok(file) => Delivery::with_figure(outcome, file, "figure"),
        Err(error) => Outcome { failure: Some(error), ..outcome }.into(),
    }
}

/// `in_name` are the flags that the report's name spells.
pub fn deliver_grids<T: Serialize>(
    call: &Call<'_>,
    out: &FigureOut,
    command: &str,
    in_name: &[&str],
    report: &GridReport<T>,
) -> Delivery {
    let grids = &report.grids;
    let in_name = Vec::from_iter(in_name.iter().copied().chain((grids.inputs == CHAINS).then_some("inputs")));
    deliver(report.outcome(), snapshot_figure(call, out, command, &in_name, &grids.about, &grids.name))
}

/// The file of a figure of one snapshot, whose name comes first.
pub fn snapshot_figure(
    call: &Call<'_>,
    out: &FigureOut,
    command: &str,
    in_name: &[&str],
    about: &About,
    name: &str,
) -> Result<FigureFile> {
    let About { run, snapshot, tested_on, length, layers, .. } = about;
    let size = if about.is_stretched { format!("-{length}-clauses-{layers}-layers") } else { String::new() };
    let in_name = [in_name, &["after", "step", "on", "length", "layers"]].concat();
    out.named_after(call, &in_name, command, &format!("{run}-{snapshot}-on-{tested_on}-{name}{size}"))
}

// SHIM: from here on. A job builds `jobs::causal::Grids` and returns a `GridReport`; its command calls `deliver_grids`.
#[derive(clap::Args)]
pub struct ReportOptions {
    /// The number of test chains, or of pairs
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub inputs: usize,
    #[command(flatten)]
    pub out: FigureOut,
    #[command(flatten)]
    json: super::options::Json,
}

pub struct Report {
    grids: crate::jobs::causal::Grids,
    file: FigureFile,
    pub accuracy: crate::figure::Scale,
}

impl ReportOptions {
    pub fn begin(
        &self,
        call: &Call<'_>,
        command: &str,
        name: &str,
        subject: &crate::inspect::Subject<'_>,
    ) -> Result<Report> {
        let grids = crate::jobs::causal::Grids::new(subject, self.inputs, name)?;
        Ok(Report {
            file: self.out.of_snapshot(call, command, &grids.about, name)?,
            accuracy: grids.accuracy,
            grids,
        })
    }
}

impl Report {
    pub fn add<T: Serialize>(
        &mut self,
        title: &str,
        records: impl IntoIterator<Item = T>,
        fields: [&str; 3],
        scale: crate::figure::Scale,
    ) -> Result<()> {
        self.grids.add(title, records, fields, scale)
    }

    pub fn finish(
        self,
        title: &str,
        method: &str,
        summary: &str,
        results: serde_json::Value,
    ) -> Result<super::outcome::Outcome> {
        let [title, method, summary] = [title, method, summary].map(String::from);
        let Outcome { text, json, figure, .. } =
            GridReport { title, method, summary, grids: self.grids, results }.outcome();
        Ok(super::outcome::Outcome {
            text,
            json,
            figure,
            figure_file: Some((self.file, "figure")),
            ..Default::default()
        })
    }
}
