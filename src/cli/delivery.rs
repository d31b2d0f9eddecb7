//! Printing a job's outcome, and writing its figure and its page.

use std::path::PathBuf;

use serde_json::json;

use super::{
    figure_out::FigureFile,
    output::{note, print, print_json},
};
use crate::jobs::Outcome;
use data::{Result, printable};
use figure::Viewer;

/// An outcome, and where its figure and its page go.
pub struct Delivery {
    pub outcome: Outcome,
    /// The figure's file, and what messages call the figure, such as `heatmap`.
    pub figure_file: Option<(FigureFile, &'static str)>,
    pub page_file: Option<PathBuf>,
    /// Whether no flag asked for the page, so that a failure to write it is only a warning.
    pub is_page_optional: bool,
}

impl From<Outcome> for Delivery {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, figure_file: None, page_file: None, is_page_optional: false }
    }
}

impl Delivery {
    pub fn with_figure(outcome: Outcome, file: FigureFile, noun: &'static str) -> Self {
        Self { figure_file: Some((file, noun)), ..outcome.into() }
    }

    /// Writes the page and the figure, and prints the results even if those cannot be written.
    pub fn deliver(self, as_json: bool) -> Result<()> {
        let Self {
            outcome: Outcome { text, mut json, notes, figure, page, failure, .. },
            figure_file,
            page_file,
            is_page_optional,
        } = self;
        notes.iter().for_each(|warning| note(format!("warning: {warning}")));
        let (mut lines, mut failures) = (Vec::new(), Vec::from_iter(failure));
        if let Some((page, path)) = page.zip(page_file) {
            let written = page.and_then(|page| Viewer::at(&path)?.write(&page));
            let bytes = written
                .map_err(|error| match is_page_optional {
                    true => note(format!("warning: no page was written: {error}")),
                    false => failures.push(error),
                })
                .ok();
            (json["page"], json["bytes"]) = (json!(bytes.map(|_| path.to_string_lossy())), json!(bytes));
            lines.extend(
                bytes.map(|bytes| {
                    format!("Wrote the page to {} ({:.2} MB)", path.display(), bytes as f64 / 1e6)
                }),
            );
        }
        if let Some((figure, (file, noun))) = figure.zip(figure_file) {
            let written = file.save(figure).map_err(|error| failures.push(error)).unwrap_or_default();
            json["figure"] = json!(written.first().map(|path| path.to_string_lossy()));
            for (path, what) in written.iter().zip([&format!("the {noun}"), "its numbers"]) {
                lines.push(format!("Wrote {what} to {}", path.display()));
            }
        }
        let lines = Vec::from_iter([text].into_iter().chain(lines.into_iter().map(printable::line)));
        let printed = if as_json { print_json(&json) } else { print(lines.join("\n")) };
        let mut failures = failures.into_iter();
        let first = failures.next();
        failures.for_each(|error| note(format!("error: {error}")));
        // A failure outranks a closed pipe, which would end with 0.
        first.map_or(printed, Err)
    }
}
