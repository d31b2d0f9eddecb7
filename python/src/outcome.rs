//! What a job gave.

use std::path::PathBuf;

use lego_interp::{
    Error, Result,
    analysis::Table,
    circuit::Circuit,
    figure::{Page, Viewer, save_svg},
    jobs::{
        self, Manuscript,
        common::manuscript::{color_scale, inches},
    },
    store::{OutputKind, Outputs, write_table},
};
use pyo3::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::guard::{Guard, exception};

#[pyclass(frozen, module = "lego_interp._native")]
pub struct Outcome {
    report: jobs::Outcome,
    /// The figure of an outcome that was restored, as SVG, or the reason that it was not drawn.
    drawn: Option<Result<String>>,
}

/// An outcome as plain data, for a pickle. Panels can be drawn but not stored, so the figure is kept as it was drawn.
#[derive(Serialize, Deserialize)]
struct Stored {
    text: String,
    json: Value,
    svg: Option<std::result::Result<String, String>>,
    html: Option<std::result::Result<String, String>>,
    circuit: Option<Circuit>,
    inputs: Vec<PathBuf>,
}

impl Outcome {
    pub fn new(report: jobs::Outcome) -> Self {
        Self { report, drawn: None }
    }

    fn has_figure(&self) -> bool {
        self.report.figure.is_some() || self.drawn.is_some()
    }

    fn to_svg(&self) -> Result<String> {
        match &self.drawn {
            Some(drawn) => made(Some(drawn), NO_FIGURE).cloned(),
            None => made(self.report.figure.as_ref(), NO_FIGURE)?.to_svg(),
        }
    }
}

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
const ALREADY_DRAWN: &str = "a result from a pickle has its figure only as it was drawn; save it with no layout \
                             keywords, or save the layout that you want before you pickle the result";
const NO_PAGE: &str =
    "this result has no page; only those of view and inspect, and a row of checkpoints, have one";

#[pymethods]
impl Outcome {
    fn stored(&self, py: Python<'_>) -> PyResult<String> {
        Guard::default().run(py, || {
            let html = |page: &Result<Page>| {
                page.as_ref().map(|page| page.html().to_owned()).map_err(Error::to_string)
            };
            let stored = Stored {
                text: self.report.text.clone(),
                json: self.report.json.clone(),
                svg: self.has_figure().then(|| self.to_svg().map_err(|error| error.to_string())),
                html: self.report.page.as_ref().map(html),
                circuit: self.report.circuit.clone(),
                inputs: self.report.outputs.inputs().to_vec(),
            };
            serde_json::to_string(&stored)
                .map_err(|error| Error::Failed(format!("this result cannot be pickled: {error}")))
        })
    }

    #[staticmethod]
    fn restore(stored: &str) -> PyResult<Self> {
        let Stored { text, json, svg, html, circuit, inputs } =
            serde_json::from_str(stored).map_err(|error| {
                exception(Error::Usage(format!(
                    "this pickle is damaged, or of another version of lego-interp: {error}"
                )))
            })?;
        let page = html.map(|html| html.map(Page::from_html).map_err(Error::Usage));
        let report = jobs::Outcome {
            text,
            json,
            page,
            circuit,
            outputs: Outputs::reading(inputs),
            ..Default::default()
        };
        Ok(Self { report, drawn: svg.map(|svg| svg.map_err(Error::Usage)) })
    }

    fn text(&self) -> String {
        self.report.plain_text()
    }

    fn data<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize::pythonize(py, &self.report.json)?)
    }

    fn failure(&self) -> Option<String> {
        self.report.failure.as_ref().map(ToString::to_string)
    }

    /// Whether it has a figure, a page and a circuit.
    fn parts(&self) -> [bool; 3] {
        [self.has_figure(), self.report.page.is_some(), self.report.circuit.is_some()]
    }

    fn svg(&self, py: Python<'_>) -> PyResult<String> {
        Guard::default().run(py, || self.to_svg())
    }

    /// Returns any warning.
    fn save_figure(&self, py: Python<'_>, path: PathBuf, layout: Layout) -> PyResult<Option<String>> {
        Guard::default().run(py, || {
            let manuscript = layout.manuscript()?;
            self.report.outputs.check(&path, OutputKind::Figure)?;
            if self.drawn.is_none() {
                return Ok(manuscript.save(made(self.report.figure.as_ref(), NO_FIGURE)?, &path)?.1);
            }
            manuscript.presentation()?;
            if manuscript.is_given() {
                return Err(Error::Usage(ALREADY_DRAWN.to_owned()));
            }
            save_svg(&self.to_svg()?, &path)
        })
    }

    fn html(&self) -> PyResult<&str> {
        Ok(made(self.report.page.as_ref(), NO_PAGE).map_err(exception)?.html())
    }

    fn save_page(&self, py: Python<'_>, path: PathBuf) -> PyResult<usize> {
        Guard::default().run(py, || {
            let page = made(self.report.page.as_ref(), NO_PAGE)?;
            self.report.outputs.check(&path, OutputKind::Page)?;
            Viewer::at(&path)?.write(page)
        })
    }

    fn save_json(&self, path: PathBuf) -> PyResult<()> {
        self.report.save_json(&path).map_err(exception)
    }

    fn save_dot(&self, path: PathBuf) -> PyResult<()> {
        let circuit = self
            .report
            .circuit
            .as_ref()
            .ok_or_else(|| Error::Usage("only a circuit can be saved for Graphviz".to_owned()));
        let save = |circuit: &Circuit| {
            self.report.outputs.check(&path, OutputKind::Dot).and_then(|()| circuit.save_dot(&path))
        };
        circuit.and_then(save).map_err(exception)
    }
}

/// Writes a JSON list of flat records, which are rows of the outcome, as CSV.
#[pyfunction]
pub fn save_table(path: PathBuf, records: &str, outcome: &Outcome) -> PyResult<()> {
    let records: Vec<Value> =
        serde_json::from_str(records).map_err(|error| exception(Error::Usage(error.to_string())))?;
    outcome.report.outputs.check(&path, OutputKind::Table).map_err(exception)?;
    write_table(&path, &Table::of(records)).map_err(exception)
}
