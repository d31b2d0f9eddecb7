//! The program's commands, on what is in memory.

use std::{ffi::OsString, path::PathBuf, sync::Mutex};

use lego_interp::{
    Error, Result,
    causal::CustomObjective,
    cli::hosted::{self, Host, Supplied, TextRow},
    diff::TextExample,
    prompts::TextPairs,
    train::Observer,
};
use pyo3::prelude::*;

use crate::{guard::Guard, observer::PyObserver, outcome::Outcome, tensor::PyTensor, text_model::TextModel};

/// What stands in for files and for a terminal; the attributes of `lego_interp._call.Call`.
#[derive(FromPyObject)]
pub struct Given {
    models: Vec<(PathBuf, Py<TextModel>)>,
    /// As JSON Lines.
    pairs: Vec<(String, String)>,
    texts: Vec<(PathBuf, Vec<String>)>,
    /// As JSON Lines.
    examples: Vec<(String, String)>,
    objective: Option<Py<PyAny>>,
    observer: Option<Py<PyAny>>,
    progress: Py<PyAny>,
}

struct Notebook<'a> {
    guard: &'a Guard,
    given: &'a Given,
}

impl Host for Notebook<'_> {
    fn progress(&self, share: f64, message: &str) {
        // An exception here stops the work at its next check.
        drop(self.guard.call(|py| self.given.progress.call1(py, (share, message)).map(drop)));
    }

    fn should_stop(&self) -> bool {
        self.guard.should_stop()
    }

    fn observer(&self) -> Option<Box<dyn Observer + '_>> {
        Some(Box::new(PyObserver { guard: self.guard, tell: self.given.observer.as_ref()? }))
    }
}

fn objective(guard: Guard, function: Py<PyAny>) -> CustomObjective {
    CustomObjective::new(move |logits, answers| {
        let arguments = (PyTensor(logits.shallow_clone()), answers.map(|answers| answers.map(PyTensor)));
        guard.call(|py| Ok(function.call1(py, arguments)?.extract::<PyTensor>(py)?.0))
    })
}

#[pyfunction]
pub fn run(py: Python<'_>, arguments: Vec<OsString>, mut given: Given) -> PyResult<Outcome> {
    let guard = Guard::default();
    let objective = given.objective.take().map(|function| objective(guard.clone(), function));
    guard.run(py, || {
        let parsed =
            given.pairs.iter().map(|(name, lines)| Ok((name.into(), TextPairs::parse(name, lines)?)));
        let examples =
            given.examples.iter().map(|(name, lines)| Ok((name.into(), TextExample::parse(name, lines)?)));
        let supplied = Supplied {
            checkpoints: given.models.iter().map(|(name, model)| (name.clone(), &*model.get().0)).collect(),
            pairs: parsed.collect::<Result<_>>()?,
            texts: given.texts.clone(),
            examples: examples.collect::<Result<_>>()?,
            objective,
        };
        hosted::run(&arguments, supplied, &Notebook { guard: &guard, given: &given }).map(Outcome)
    })
}

/// Checkpoints that are measured as training makes them.
#[pyclass(frozen, module = "lego_interp._native")]
pub struct Row {
    first: Py<TextModel>,
    row: Mutex<TextRow>,
}

impl Row {
    fn locked<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut TextRow) -> Result<T> + Send,
    ) -> PyResult<T> {
        let busy = |_| Error::Failed("a checkpoint is being measured; wait for it".to_owned());
        Guard::default().run(py, || work(&mut *self.row.try_lock().map_err(busy)?))
    }
}

#[pymethods]
impl Row {
    #[new]
    fn new(py: Python<'_>, first: Py<TextModel>, examples: &str, score: Option<String>) -> PyResult<Self> {
        let row = Guard::default().run(py, || {
            TextRow::on_texts(&first.get().0, TextExample::parse("the given texts", examples)?, score)
        })?;
        Ok(Self { first, row: row.into() })
    }

    fn add(&self, py: Python<'_>, later: &TextModel, name: String) -> PyResult<()> {
        self.locked(py, |row| row.add(&self.first.get().0, &later.0, name))
    }

    fn outcome(&self, py: Python<'_>, warnings: Vec<String>) -> PyResult<Outcome> {
        self.locked(py, |row| row.outcome(&warnings).map(|outcome| Outcome(outcome.into())))
    }
}
