//! A report, ready to be shown. The program prints and writes it; Python keeps it in a `Result`.

use std::path::Path;

use serde_json::Value;

use super::text::with_only_our_styles;
use data::{
    Error, Result, printable,
    store::{OutputKind, Outputs, write_file},
};
use figure::{Figure, Page};
use interp::circuit::Circuit;

/// A job's report as text and as JSON, with all that it drew.
#[derive(Default)]
pub struct Outcome {
    /// The report for a reader.
    pub text: String,
    /// What `--json` prints.
    pub json: Value,
    /// Warnings that the text leaves out. The program prints them on standard error.
    pub notes: Vec<String>,
    /// The figure, or the error that kept it from being drawn.
    pub figure: Option<Result<Figure>>,
    /// The viewer's page, or the error that kept it from being made.
    pub page: Option<Result<Page>>,
    /// The circuit that was found or tested.
    pub circuit: Option<Circuit>,
    /// An error that came after the results were computed; the results are still reported.
    pub failure: Option<Error>,
    /// Keeps whatever is saved later from replacing the job's inputs.
    pub outputs: Outputs,
}

impl Outcome {
    pub fn new(text: String, json: Value) -> Self {
        // The text quotes these names and warnings. Only here can their line ends be told from those of its layout.
        let fields = json.as_object().into_iter().flat_map(|fields| fields.values());
        let quoted =
            fields.chain(json["warnings"].as_array().into_iter().flatten()).filter_map(Value::as_str);
        let mut quoted = Vec::from_iter(quoted.filter(|words| words.trim().contains(char::is_control)));
        quoted.sort_by_key(|words| std::cmp::Reverse(words.len()));
        let text = quoted.into_iter().fold(text, |text, words| text.replace(words, &printable::line(words)));
        Self { text: with_only_our_styles(&text), json, ..Self::default() }
    }

    /// The text without a terminal's styles.
    pub fn plain_text(&self) -> String {
        console::strip_ansi_codes(&self.text).trim_end().to_owned()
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
}
