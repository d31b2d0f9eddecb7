//! What a command gave.

use std::{ffi::OsString, path::PathBuf};

use lego_interp::{
    Error, Result,
    analysis::Table,
    circuit::Circuit,
    cli::hosted,
    figure::Viewer,
    store::{OutputKind, write_table},
};
use pyo3::prelude::*;
use serde_json::Value;

use crate::guard::{Guard, exception};

#[pyclass(frozen, module = "lego_interp._native")]
pub struct Outcome(pub hosted::Outcome);

/// A figure or a page, or else the reason that there is none.
fn made<'a, T>(thing: Option<&'a Result<T>>, lacking: &str) -> Result<&'a T> {
    let thing = thing.ok_or_else(|| Error::Usage(lacking.to_owned()))?;
    thing.as_ref().map_err(|error| Error::Usage(error.to_string()))
}

const NO_FIGURE: &str = "this result has no figure; save it as .csv or .json";
const NO_PAGE: &str = "this result has no page; only a view and a row of checkpoints have one";

#[pymethods]
impl Outcome {
    fn text(&self) -> &str {
        &self.0.text
    }

    fn json(&self) -> String {
        self.0.json.to_string()
    }

    fn failure(&self) -> Option<String> {
        self.0.failure.as_ref().map(ToString::to_string)
    }

    /// Whether it has a figure, a page and a circuit.
    fn parts(&self) -> [bool; 3] {
        [self.0.figure.is_some(), self.0.page.is_some(), self.0.circuit.is_some()]
    }

    fn svg(&self, py: Python<'_>, flags: Vec<OsString>) -> PyResult<String> {
        Guard::default().run(py, || hosted::figure_svg(made(self.0.figure.as_ref(), NO_FIGURE)?, &flags))
    }

    /// Returns any warning.
    fn save_figure(&self, py: Python<'_>, path: PathBuf, flags: Vec<OsString>) -> PyResult<Option<String>> {
        Guard::default().run(py, || {
            let figure = made(self.0.figure.as_ref(), NO_FIGURE)?;
            self.0.outputs.check(&path, OutputKind::Figure)?;
            Ok(hosted::save_figure(figure, &path, &flags)?.1)
        })
    }

    fn html(&self) -> PyResult<&str> {
        Ok(made(self.0.page.as_ref(), NO_PAGE).map_err(exception)?.html())
    }

    fn save_page(&self, py: Python<'_>, path: PathBuf) -> PyResult<usize> {
        Guard::default().run(py, || {
            let page = made(self.0.page.as_ref(), NO_PAGE)?;
            self.0.outputs.check(&path, OutputKind::Page)?;
            Viewer::at(&path)?.write(page)
        })
    }

    fn save_json(&self, path: PathBuf) -> PyResult<()> {
        self.0.save_json(&path).map_err(exception)
    }

    fn save_dot(&self, path: PathBuf) -> PyResult<()> {
        let circuit = self
            .0
            .circuit
            .as_ref()
            .ok_or_else(|| Error::Usage("only a circuit can be saved for Graphviz".to_owned()));
        let save = |circuit: &Circuit| {
            self.0.outputs.check(&path, OutputKind::Dot).and_then(|()| circuit.save_dot(&path))
        };
        circuit.and_then(save).map_err(exception)
    }
}

/// Writes a JSON list of flat records, which are rows of the outcome, as CSV.
#[pyfunction]
pub fn save_table(path: PathBuf, records: &str, outcome: &Outcome) -> PyResult<()> {
    let records: Vec<Value> =
        serde_json::from_str(records).map_err(|error| exception(Error::Usage(error.to_string())))?;
    outcome.0.outputs.check(&path, OutputKind::Table).map_err(exception)?;
    write_table(&path, &Table::of(records)).map_err(exception)
}
