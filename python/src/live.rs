//! The model in training, for as long as an observer is being called.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use lego_interp::{
    Error, Result,
    hub::Checkpoint,
    model::Trainable,
    training::{Moment, runs::write_lone_snapshot},
};
use pyo3::prelude::*;

use crate::{
    guard::{Guard, Shared},
    text_model::TextModel,
};

/// What it takes to make a model of some weights.
#[derive(Clone)]
pub enum Family {
    /// The folder of the LEGO run.
    Lego(PathBuf),
    /// The run's model, for its tokenizer and its settings.
    Text(Arc<Shared<Checkpoint>>),
}

pub struct Held {
    pub family: Family,
    /// They may share training's memory, so Python gets only copies.
    pub weights: Trainable,
    pub moment: Moment,
}

/// Python may keep this, but it is emptied when the observer returns.
#[pyclass(frozen, module = "lego_interp._native")]
pub struct Live(Mutex<Option<Held>>);

impl Live {
    pub fn new(held: Held) -> Self {
        Self(Mutex::new(Some(held)))
    }

    /// Waits for a copy that another thread may be making, so call it without the interpreter's lock.
    pub fn close(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    fn with<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&Held) -> Result<T> + Send) -> PyResult<T> {
        Guard::default().run(py, || match &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(held) => work(held),
            None => Err(Error::Usage(
                "training has gone on since that moment; take `moment.model` during the observer's call, and keep that"
                    .to_owned(),
            )),
        })
    }
}

#[pymethods]
impl Live {
    /// A copy of a model of text, under a name; `None` for LEGO.
    fn text_model(&self, py: Python<'_>, name: &str) -> PyResult<Option<TextModel>> {
        self.with(py, |Held { family, weights, .. }| {
            let Family::Text(start) = family else { return Ok(None) };
            Ok(Some(TextModel(Shared(start.with_weights(&weights.copy()?.model().merged()?)?.named(name)))))
        })
    }

    /// Writes a LEGO model as a run with one snapshot.
    fn save_run(&self, py: Python<'_>, folder: PathBuf) -> PyResult<()> {
        self.with(py, |Held { family, weights, moment }| {
            let run: &Path = match family {
                Family::Lego(run) => run,
                Family::Text(_) => return Err(Error::Usage("a model of text is no LEGO run".to_owned())),
            };
            write_lone_snapshot(run, &folder, *moment, &weights.to_weights()?)
        })
    }
}
