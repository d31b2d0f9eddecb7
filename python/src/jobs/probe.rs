//! Linear probes.

use lego_interp::jobs::probe::{self as probing, ProbeInput, ProbeOptions};
use pyo3::prelude::*;

use super::{Job, PyModel, PyPairs, PyTexts, keywords};
use crate::outcome::Outcome;

#[pyfunction]
pub fn probe(
    job: &Job,
    model: PyModel,
    examples: Option<PyTexts>,
    pairs: Option<PyPairs>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords::<ProbeOptions>(&options)?);
    job.run(py, || {
        let examples = examples.map(|mut texts| {
            texts.0.columns = options.example_columns(texts.0.columns);
            texts.read(Vec::new()).map(ProbeInput::Examples)
        });
        let input =
            examples.or_else(|| pairs.map(|pairs| pairs.read().map(ProbeInput::Pairs))).transpose()?;
        Ok(probing::probe(model.get(), input.as_ref(), &options, job)?.outcome())
    })
}
