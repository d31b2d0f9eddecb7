//! The library's jobs. Each function here only converts its arguments, and the report.

pub mod attention;
pub mod causal;
pub mod dictionary;
pub mod diff;
pub mod generate;
mod inputs;
pub mod inspect;
pub mod observe;
pub mod probe;
pub mod studies;
pub mod training;

use std::{path::PathBuf, sync::Arc};

use lego_interp::{
    Error, Result,
    causal::CustomObjective,
    jobs::{self, AnyModel, ChainOptions, Progress},
    model::Model,
    store::Outputs,
    tch,
};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub use self::inputs::{PyPairs, PyTexts};
use crate::{
    guard::{Guard, Shared, exception},
    hooks::{PyHook, PyIntervention},
    outcome::Outcome,
    run_model::RunModel,
    tensor::PyTensor,
    text_model::TextModel,
};

/// A job's options, from a dict of its keywords.
pub fn keywords<T: DeserializeOwned>(options: &Bound<'_, PyAny>) -> PyResult<T> {
    let values: Map<String, Value> = pythonize::depythonize(options).map_err(|error| {
        exception(Error::Usage(format!("a keyword is no number, text or list ({error})")))
    })?;
    // Each is read alone first, since serde's error does not say which one it is about.
    for (keyword, value) in &values {
        T::deserialize(json!({ keyword: value }))
            .map_err(|error| exception(Error::Usage(format!("{keyword}: {error}"))))?;
    }
    T::deserialize(values).map_err(|error| exception(Error::Usage(error.to_string())))
}

/// Our names for the hooked sites, their label in a report, and the function that runs the hooks.
type SweepHooks = (Vec<String>, String, Py<PyAny>);

/// One call of a job. It reports progress to a Python function.
#[pyclass(frozen, module = "lego_interp._native")]
pub struct Job {
    progress: Py<PyAny>,
    /// The files that the job reads, which its result must never be saved over.
    inputs: Vec<PathBuf>,
    reads_text: bool,
    hooks: Option<SweepHooks>,
    pub guard: Guard,
}

#[pymethods]
impl Job {
    #[new]
    fn new(progress: Py<PyAny>, inputs: Vec<PathBuf>, reads_text: bool, hooks: Option<SweepHooks>) -> Self {
        Self { progress, inputs, reads_text, hooks, guard: Guard::default() }
    }
}

impl Progress for Job {
    fn report(&self, share: f64, message: &str) {
        // An exception here stops the work at its next check.
        drop(self.guard.call(|py| self.progress.call1(py, (share, message)).map(drop)));
    }

    fn note(&self, sentence: &str) {
        drop(self.guard.call(|py| self.progress.call1(py, (None::<f64>, sentence)).map(drop)));
    }
}

impl Job {
    /// Does the work without the interpreter's lock.
    pub fn run(
        &self,
        py: Python<'_>,
        work: impl FnOnce() -> Result<jobs::Outcome> + Send,
    ) -> PyResult<Outcome> {
        // On chains more threads gain nothing, and their number would show in the last digits.
        let threads = tch::get_num_threads();
        tch::set_num_threads(if self.reads_text { threads } else { 1 });
        let outcome = self.guard.run(py, work);
        tch::set_num_threads(threads);
        Ok(Outcome::new(jobs::Outcome { outputs: Outputs::reading(&self.inputs), ..outcome? }))
    }

    /// The model with the job's hooks on. A LEGO run is loaded by the job, so its hooks go into `chains`.
    pub fn hooked(&self, py: Python<'_>, model: PyModel, chains: &mut ChainOptions) -> PyResult<PyModel> {
        let Some((names, label, visit)) = &self.hooks else { return Ok(model) };
        let on = |model: &Model| {
            let hook = PyHook::new(&self.guard, model, names, visit.clone_ref(py));
            Arc::new(PyIntervention { hook, label: label.clone() })
        };
        match &model {
            PyModel::Text(text) => {
                let checkpoint = &text.get().0;
                let hooked = checkpoint.with_intervention(on(checkpoint.model()));
                Py::new(py, TextModel(Shared(hooked))).map(PyModel::Text)
            }
            PyModel::Run(run) => {
                chains.intervention = Some(on(run.get().model()));
                Ok(model)
            }
        }
    }

    /// A Python function of logits and answers as an objective.
    pub fn objective(&self, function: Py<PyAny>) -> CustomObjective {
        let guard = self.guard.clone();
        CustomObjective::new(move |logits, answers| {
            let arguments = (PyTensor(logits.shallow_clone()), answers.map(|answers| answers.map(PyTensor)));
            guard.call(|py| Ok(function.call1(py, arguments)?.extract::<PyTensor>(py)?.0))
        })
    }
}

#[derive(FromPyObject)]
pub enum PyModel {
    Text(Py<TextModel>),
    Run(Py<RunModel>),
}

impl PyModel {
    pub fn get(&self) -> AnyModel<'_> {
        match self {
            Self::Text(model) => AnyModel::Pretrained(&model.get().0),
            Self::Run(model) => model.get().snapshot(),
        }
    }
}
