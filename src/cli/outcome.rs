//! What a measuring command ends with. The program prints and writes it; a host keeps it.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{
    figure_out::FigureFile,
    output::{note, print, print_json, with_only_our_styles},
};
use crate::figure::{Figure, Page, Viewer};
use data::{
    Error, Result, printable,
    store::{OutputKind, Outputs, write_file},
};
use interp::circuit::Circuit;

/// A command's report in both forms, with all that it drew.
#[derive(Default)]
pub struct Outcome {
    /// The report for a reader.
    pub text: String,
    /// What `--json` prints.
    pub json: Value,
    /// The figure, or why there is none.
    pub figure: Option<Result<Figure>>,
    /// The viewer's page, or why there is none.
    pub page: Option<Result<Page>>,
    /// The circuit that was found or tested.
    pub circuit: Option<Circuit>,
    /// What went wrong after the numbers were had; they are still reported.
    pub failure: Option<Error>,
    /// Keeps whatever is saved later from replacing the command's inputs.
    pub outputs: Outputs,
    /// Where the program puts the figure, and what it calls it.
    pub(super) figure_file: Option<(FigureFile, &'static str)>,
    pub(super) page_file: Option<PathBuf>,
}

impl Outcome {
    pub(super) fn new(text: String, json: Value) -> Self {
        // The text quotes these names and warnings. Only here can their line ends be told from those of its layout.
        let fields = json.as_object().into_iter().flat_map(|fields| fields.values());
        let quoted =
            fields.chain(json["warnings"].as_array().into_iter().flatten()).filter_map(Value::as_str);
        let mut quoted = Vec::from_iter(quoted.filter(|words| words.trim().contains(char::is_control)));
        quoted.sort_by_key(|words| std::cmp::Reverse(words.len()));
        let text = quoted.into_iter().fold(text, |text, words| text.replace(words, &printable::line(words)));
        Self { text: with_only_our_styles(&text), json, ..Self::default() }
    }

    /// Writes the circuit as `circuit --save` does, if there is one; or else the report.
    pub fn save_json(&self, path: &Path) -> Result<()> {
        match &self.circuit {
            Some(circuit) => self.outputs.check(path, OutputKind::Circuit).and_then(|()| circuit.save(path)),
            None => {
                self.outputs.check(path, OutputKind::Report)?;
                write_file(path, format!("{:#}\n", self.json).as_bytes())
            }
        }
    }

    pub(super) fn with_figure(self, figure: Result<Figure>, file: FigureFile, noun: &'static str) -> Self {
        Self { figure: Some(figure), figure_file: Some((file, noun)), ..self }
    }

    /// Writes the page and the figure, and prints the results even if those cannot be written.
    pub(super) fn deliver(self, as_json: bool) -> Result<()> {
        let Self { text, mut json, figure, page, failure, figure_file, page_file, .. } = self;
        let (mut lines, mut failures) = (Vec::new(), Vec::from_iter(failure));
        if let Some((page, path)) = page.zip(page_file) {
            let written = page.and_then(|page| Viewer::at(&path)?.write(&page));
            let bytes = written.map_err(|error| failures.push(error)).ok();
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
