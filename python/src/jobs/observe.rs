//! What an untouched model answers.

use lego_interp::jobs;
use pyo3::prelude::*;

use super::{Job, PyModel, PyTexts, keywords};
use crate::outcome::Outcome;

#[pyfunction]
pub fn predict(
    job: &Job,
    model: PyModel,
    texts: Option<PyTexts>,
    seconds: Vec<String>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    job.run(py, || {
        let checkpoint = model.get().pretrained()?;
        let report = match texts {
            Some(texts) => jobs::predict(checkpoint, &texts.read(seconds)?, &options)?,
            None => jobs::predict_examples(checkpoint, &options)?,
        };
        Ok(report.outcome())
    })
}

#[pyfunction]
pub fn evaluate(job: &Job, model: PyModel, options: Bound<'_, PyAny>) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    job.run(py, || Ok(jobs::eval(model.get(), &options, job)?.outcome()))
}
