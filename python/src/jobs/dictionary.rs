//! Training a dictionary.

use std::path::PathBuf;

use lego_interp::jobs::dictionary as training;
use pyo3::prelude::*;

use super::{Job, PyModel, PyTexts, keywords};
use crate::outcome::Outcome;

#[pyfunction]
pub fn dictionary(
    job: &Job,
    model: PyModel,
    texts: Option<PyTexts>,
    out: PathBuf,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    job.run(py, || {
        let texts = texts.map(PyTexts::corpus).transpose()?;
        Ok(training::dictionary(model.get(), texts, &out, &options, job)?.outcome())
    })
}
