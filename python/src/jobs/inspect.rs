//! What a unit does.

use lego_interp::jobs::inspect::{self as inspecting, InspectInputs};
use pyo3::prelude::*;

use super::{Job, PyModel, PyPairs, PyTexts, keywords};
use crate::outcome::Outcome;

#[pyfunction]
pub fn inspect(
    job: &Job,
    model: PyModel,
    unit: String,
    mut texts: Option<PyTexts>,
    mut pairs: Option<PyPairs>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    if let (Some(PyTexts(texts)), Some(PyPairs(pairs))) = (&mut texts, &mut pairs) {
        [texts.columns, pairs.columns] = inspecting::split_columns(texts.columns.clone());
    }
    job.run(py, || {
        let (texts, pairs) = (texts.map(PyTexts::corpus), pairs.map(|pairs| pairs.read()));
        let inputs = InspectInputs { texts: texts.transpose()?, pairs: pairs.transpose()? };
        Ok(inspecting::inspect(model.get(), &unit.parse()?, inputs, &options, job)?.outcome())
    })
}
