//! Training, and the tables and plots of studies.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use lego_interp::{
    Result,
    jobs::{self, Additions, Progress, TrainOptions, TrainProgress},
    study::Study,
    train::notify,
};
use pyo3::prelude::*;

use super::{Job, keywords};
use crate::{guard::Guard, observer::PyObserver, outcome::Outcome};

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

/// The file `config` is an argument of its own, so that the result is never saved over it.
#[pyfunction]
pub fn train(
    job: &Job,
    config: Option<PathBuf>,
    tell: Option<Py<PyAny>>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, mut options): (_, TrainOptions) = (options.py(), keywords(&options)?);
    options.config.settings.config = config;
    job.run(py, || {
        let progress = Stopping { job, stop: AtomicBool::new(false) };
        let mut additions = Additions::default();
        if let Some(tell) = &tell {
            let mut observer = PyObserver { guard: &job.guard, tell };
            additions.lego.observer = Some(Box::new(move |_, event, _| notify(&mut observer, event)));
        }
        Ok(jobs::train(&options, &progress.stop, additions, &progress)?.outcome())
    })
}

fn open(study: PathBuf, analyses: PathBuf, preset: Option<&str>) -> Result<Study> {
    Study::open(&study, &analyses, preset.map(str::parse).transpose()?)
}

#[pyfunction]
pub fn plot(
    job: &Job,
    study: PathBuf,
    analyses: PathBuf,
    options: Bound<'_, PyAny>,
    preset: Option<&str>,
) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    job.run(py, || Ok(jobs::plot(&jobs::PlotInput::open(&study, &analyses, preset.map(str::parse).transpose()?)?, &options)?.outcome()))
}

/// A table's name, columns and cells.
type NamedTable = (String, Vec<String>, Vec<Vec<String>>);

/// A study's tables, and whether they are of other settings than its file now gives.
#[pyfunction]
pub fn study_tables(
    py: Python<'_>,
    study: PathBuf,
    analyses: PathBuf,
    preset: Option<&str>,
) -> PyResult<(Vec<NamedTable>, bool)> {
    Guard::default().run(py, || {
        let study = open(study, analyses, preset)?;
        let tables = study.read_tables()?.into_iter();
        Ok((
            tables.map(|(name, table)| (name, table.columns().to_vec(), table.cells().to_vec())).collect(),
            study.has_stale_tables(),
        ))
    })
}
