//! What a job gave.

use std::path::PathBuf;

use lego_interp::{
    Error, Result,
    analysis::Table,
    circuit::Circuit,
    figure::Viewer,
    jobs::{
        self, Manuscript,
        common::manuscript::{color_scale, inches},
    },
    store::{OutputKind, write_table},
};
use pyo3::prelude::*;
use serde_json::Value;

use crate::guard::{Guard, exception};

#[pyclass(frozen, module = "lego_interp._native")]
pub struct Outcome(pub jobs::Outcome);

/// A figure or a page, or else the reason that there is none.
fn made<'a, T>(thing: Option<&'a Result<T>>, lacking: &str) -> Result<&'a T> {
    let thing = thing.ok_or_else(|| Error::Usage(lacking.to_owned()))?;
    thing.as_ref().map_err(|error| Error::Usage(error.to_string()))
}

/// The keywords of `Result.save` that are about the figure.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Layout {
    panels: Vec<String>,
    title: bool,
    caption: bool,
    width: Option<String>,
    color_scale: Option<String>,
    hide_special: bool,
    numbers: bool,
}

impl Layout {
    fn manuscript(self) -> Result<Manuscript> {
        let refused = |keyword: &'static str| move |remedy| Error::Usage(format!("{keyword}: {remedy}"));
        Ok(Manuscript {
            panels: self.panels,
            no_title: !self.title,
            no_caption: !self.caption,
            width: self.width.as_deref().map(inches).transpose().map_err(refused("width"))?,
            color_scale: self
                .color_scale
                .as_deref()
                .map(color_scale)
                .transpose()
                .map_err(refused("color_scale"))?,
            hide_special: self.hide_special,
            numbers: self.numbers,
        })
    }
}

const NO_FIGURE: &str = "this result has no figure; save it as .csv or .json";
const NO_PAGE: &str = "this result has no page; only a view and a row of checkpoints have one";

#[pymethods]
impl Outcome {
    fn text(&self) -> String {
        self.0.plain_text()
    }

    fn data<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize::pythonize(py, &self.0.json)?)
    }

    fn failure(&self) -> Option<String> {
        self.0.failure.as_ref().map(ToString::to_string)
    }

    /// Whether it has a figure, a page and a circuit.
    fn parts(&self) -> [bool; 3] {
        [self.0.figure.is_some(), self.0.page.is_some(), self.0.circuit.is_some()]
    }

    fn svg(&self, py: Python<'_>) -> PyResult<String> {
        Guard::default().run(py, || made(self.0.figure.as_ref(), NO_FIGURE)?.to_svg())
    }

    /// Returns any warning.
    fn save_figure(&self, py: Python<'_>, path: PathBuf, layout: Layout) -> PyResult<Option<String>> {
        Guard::default().run(py, || {
            let figure = made(self.0.figure.as_ref(), NO_FIGURE)?;
            self.0.outputs.check(&path, OutputKind::Figure)?;
            Ok(layout.manuscript()?.save(figure, &path)?.1)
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
