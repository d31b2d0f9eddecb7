//! What an untouched model answers.

use lego_interp::jobs;
use pyo3::prelude::*;

use super::{Job, PyModel, PyTexts, keywords};
use crate::outcome::Outcome;

#[pyfunction]
pub fn predict(
    job: &Job,
    model: PyModel,
    texts: PyTexts,
    seconds: Vec<String>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    job.run(py, || Ok(jobs::predict(model.get().pretrained()?, &texts.read(seconds)?, &options)?.outcome()))
}

#[pyfunction]
pub fn evaluate(job: &Job, model: PyModel, options: Bound<'_, PyAny>) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    job.run(py, || Ok(jobs::eval(model.get(), &options, job)?.outcome()))
}
