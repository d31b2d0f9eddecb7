//! Interventions and circuits.

use std::path::PathBuf;

use lego_interp::{
    Result,
    circuit::Circuit,
    jobs::{PairsInput, causal},
};
use pyo3::prelude::*;

use super::{Job, PyModel, PyPairs, keywords};
use crate::outcome::Outcome;

fn read(pairs: Option<PyPairs>) -> Result<Option<PairsInput>> {
    pairs.map(|pairs| pairs.read()).transpose()
}

#[pyfunction]
pub fn patch(
    job: &Job,
    model: PyModel,
    pairs: Option<PyPairs>,
    objective: Option<Py<PyAny>>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, mut options) = (options.py(), keywords::<causal::PatchOptions>(&options)?);
    options.on_pairs.custom_objective = objective.map(|function| job.objective(function));
    let model = job.hooked(py, model, &mut options.chains)?;
    job.run(py, || Ok(causal::patch(model.get(), read(pairs)?.as_ref(), &options, job)?.outcome()))
}

#[pyfunction]
pub fn ablate(
    job: &Job,
    model: PyModel,
    pairs: Option<PyPairs>,
    objective: Option<Py<PyAny>>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, mut options) = (options.py(), keywords::<causal::AblateOptions>(&options)?);
    options.on_pairs.custom_objective = objective.map(|function| job.objective(function));
    let model = job.hooked(py, model, &mut options.chains)?;
    job.run(py, || Ok(causal::ablate(model.get(), read(pairs)?.as_ref(), &options, job)?.outcome()))
}

#[pyfunction]
pub fn lens(
    job: &Job,
    model: PyModel,
    pairs: Option<PyPairs>,
    objective: Option<Py<PyAny>>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, mut options) = (options.py(), keywords::<causal::LensOptions>(&options)?);
    options.on_pairs.custom_objective = objective.map(|function| job.objective(function));
    job.run(py, || Ok(causal::lens(model.get(), read(pairs)?.as_ref(), &options, job)?.outcome()))
}

#[pyfunction]
pub fn circuit(
    job: &Job,
    model: PyModel,
    pairs: Option<PyPairs>,
    saved: Option<PathBuf>,
    objective: Option<Py<PyAny>>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, mut options) = (options.py(), keywords::<causal::CircuitOptions>(&options)?);
    options.custom_objective = objective.map(|function| job.objective(function));
    let model = job.hooked(py, model, &mut options.chains)?;
    job.run(py, || {
        let saved = saved.map(Circuit::read).transpose()?;
        Ok(causal::circuit(model.get(), read(pairs)?.as_ref(), saved, &options, job)?.outcome())
    })
}

#[pyfunction]
pub fn compare_circuits(py: Python<'_>, job: &Job, first: PathBuf, second: PathBuf) -> PyResult<Outcome> {
    let printed_edges = causal::CircuitOptions::default().printed_edges();
    job.run(py, || Ok(causal::compare_circuits([&first, &second], printed_edges)?.outcome()))
}

#[pyfunction]
pub fn explain(job: &Job, model: PyModel, options: Bound<'_, PyAny>) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    job.run(py, || Ok(causal::explain(model.get(), &options)?.outcome()))
}

#[pyfunction]
pub fn interchange(job: &Job, model: PyModel, options: Bound<'_, PyAny>) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    job.run(py, || Ok(causal::interchange(model.get(), &options)?.outcome()))
}
