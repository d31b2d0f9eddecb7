//! The program's commands, on what is in memory.

use std::{ffi::OsString, path::PathBuf};

use lego_interp::{
    Result,
    causal::CustomObjective,
    cli::hosted::{self, Host, Supplied},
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
