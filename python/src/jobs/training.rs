//! Training, and the metrics of a run.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use lego_interp::{
    Error, Result,
    hub::Checkpoint,
    jobs::{self, Additions, AnyRun, Progress, TrainOptions, TrainProgress},
    store::RUN_MANIFEST,
    training::{Addition, runs::check_folder},
};
use pyo3::prelude::*;

use super::{Job, keywords};
use crate::{
    guard::Guard,
    observer::{self, Observed},
    outcome::Outcome,
    strategy,
    text_model::TextModel,
};

/// Asks training to save and stop once Python has raised an exception, such as that of a Ctrl-C.
struct Stopping<'a> {
    job: &'a Job,
    stop: AtomicBool,
}

impl Progress for Stopping<'_> {
    fn report(&self, share: f64, message: &str) {
        self.job.report(share, message);
        self.stop.fetch_or(self.job.guard.should_stop(), Relaxed);
    }
}

impl TrainProgress for Stopping<'_> {}

/// A Python observer and a Python strategy, for the run of either kind that is in a folder.
pub fn additions<'a>(
    guard: &Guard,
    folder: &Path,
    listener: Option<Py<PyAny>>,
    strategy: Option<Py<PyAny>>,
) -> Result<Additions<'a>> {
    fn addition<'a, T: Observed>(
        guard: &Guard,
        folder: &Path,
        [listener, own]: [&Option<Py<PyAny>>; 2],
    ) -> Result<Addition<'a, T>> {
        Ok(Addition {
            observer: listener
                .as_ref()
                .map(|listener| observer::boxed(guard, listener, folder))
                .transpose()?,
            strategy: own.as_ref().map(|own| strategy::boxed(guard, own)).transpose()?,
        })
    }
    let code = [&listener, &strategy];
    Ok(Additions { lego: addition(guard, folder, code)?, text: addition(guard, folder, code)? })
}

/// The file `config` is an argument of its own, so that the result is never saved over it.
#[pyfunction]
pub fn train(
    job: &Job,
    config: Option<PathBuf>,
    listener: Option<Py<PyAny>>,
    strategy: Option<Py<PyAny>>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, mut options): (_, TrainOptions) = (options.py(), keywords(&options)?);
    options.config.settings.config = config;
    job.run(py, || {
        let progress = Stopping { job, stop: AtomicBool::new(false) };
        let additions = additions(&job.guard, &options.out, listener, strategy)?;
        Ok(jobs::train(&options, &progress.stop, additions, &progress)?.outcome())
    })
}

/// Refuses a folder that cannot be trained into, before any example is written there.
#[pyfunction]
pub fn check_run_folder(py: Python<'_>, folder: PathBuf, resume: bool) -> PyResult<()> {
    Guard::default().run(py, || check_folder(&folder, resume))
}

/// The name by which training can start from a model: that of its snapshot, or else `folder`, where it is then saved.
#[pyfunction]
pub fn as_start(py: Python<'_>, model: &TextModel, folder: PathBuf) -> PyResult<String> {
    Guard::default().run(py, || {
        let (checkpoint, loading) = (&*model.0, model.0.loading());
        if loading.bf16 || loading.start_token || loading.chat {
            let remedy = "load the model without precision=, start_token= and chat=";
            return Err(Error::Usage(format!(
                "training starts from f32 weights and a model's own tokenizer; {remedy}"
            )));
        }
        // A run's snapshot also passes on its learning rate. It may have been replaced since it was loaded.
        if let Some(snapshot) = &checkpoint.snapshot {
            let name = format!("{}@step-{}", snapshot.run.display(), snapshot.step);
            if Checkpoint::open(&name, loading).and_then(|stored| stored.digest()).ok()
                == Some(checkpoint.digest()?)
            {
                return Ok(name);
            }
        }
        checkpoint.save_start(&folder).map(|()| folder.to_string_lossy().into_owned())
    })
}

#[pyfunction]
pub fn metrics(job: &Job, source: PathBuf) -> PyResult<Outcome> {
    let is_table = source.is_file() && !source.ends_with(RUN_MANIFEST);
    let report =
        || if is_table { jobs::metrics_of_file(&source) } else { jobs::metrics(&AnyRun::open(&source)?) };
    Python::attach(|py| job.run(py, || Ok(report()?.outcome())))
}
