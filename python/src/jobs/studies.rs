//! Running studies, and their tables and plots.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use lego_interp::{
    Error,
    jobs::{self, AnyStudy, OwnCode, PlotInput, Progress, StudyOptions, StudyPlan, StudyProgress},
    study::{StudyObserver, Tally},
};
use pyo3::prelude::*;

use super::{Job, keywords, training::additions};
use crate::{guard::Guard, outcome::Outcome};

/// Reports the share of the missing runs that is done, and asks for a stop once Python has raised an exception.
struct Shares<'a> {
    job: &'a Job,
    stop: AtomicBool,
    /// The runs to do, and the share done of each that has begun.
    done: Mutex<(usize, BTreeMap<usize, f64>)>,
}

impl StudyProgress for Shares<'_> {
    fn begin(&self, tally: Tally, _: &dyn Fn() -> StudyPlan) {
        self.done.lock().unwrap_or_else(PoisonError::into_inner).0 = tally.missing;
    }
}

impl StudyObserver for Shares<'_> {
    fn progress(&self, run: usize, share: f64) {
        let (missing, begun, whole) = {
            let (missing, shares) = &mut *self.done.lock().unwrap_or_else(PoisonError::into_inner);
            shares.insert(run, share);
            (*missing, shares.len(), shares.values().sum::<f64>())
        };
        self.job.report(whole / missing.max(begun) as f64, &format!("run {begun} of {missing}"));
        self.waiting();
    }

    fn ended(&self, run: usize, _: Option<&Error>) {
        self.progress(run, 1.0);
    }

    fn waiting(&self) {
        self.stop.fetch_or(self.job.guard.should_stop(), Relaxed);
    }
}

/// The fingerprints of an observer and of named strategies, and a function that gives one run its own of each.
#[derive(FromPyObject)]
pub struct PyCode(Option<String>, BTreeMap<String, String>, Py<PyAny>);

#[pyfunction]
pub fn study(
    job: &Job,
    study: PathBuf,
    analyses: PathBuf,
    preset: Option<&str>,
    code: Option<PyCode>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, options): (_, StudyOptions) = (options.py(), keywords(&options)?);
    job.run(py, || {
        let study = AnyStudy::open(&study, &analyses, preset.map(str::parse).transpose()?)?;
        let additions_for = |folder: &Path, strategy: Option<&str>| {
            let made = code
                .as_ref()
                .map(|code| job.guard.call(|py| code.2.call1(py, (folder, strategy))?.extract(py)));
            let (listener, strategy) = made.transpose()?.unwrap_or_default();
            additions(&job.guard, folder, listener, strategy)
        };
        let code = code.as_ref().map(|PyCode(observer, strategies, _)| OwnCode {
            observer: observer.clone(),
            strategies: strategies.clone(),
            additions: &additions_for,
        });
        let shares = Shares { job, stop: AtomicBool::new(false), done: Mutex::default() };
        let report = jobs::study(study, &options, code.as_ref(), &shares.stop, &shares)?;
        let moves = report.moves();
        let mut outcome = report.outcome();
        outcome.json["warnings"] = [moves, outcome.notes.clone()].concat().into();
        Ok(outcome)
    })
}

/// A study, a run or a file by its name; or what to call a table, and its text.
#[derive(FromPyObject)]
pub enum PyPlotted {
    Named(PathBuf),
    Table(PathBuf, String),
}

#[pyfunction]
pub fn plot(
    job: &Job,
    source: PyPlotted,
    analyses: PathBuf,
    options: Bound<'_, PyAny>,
    preset: Option<&str>,
) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    job.run(py, || {
        let input = match source {
            PyPlotted::Named(name) => PlotInput::open(&name, &analyses, preset.map(str::parse).transpose()?)?,
            PyPlotted::Table(path, text) => PlotInput::Csv { path, text },
        };
        Ok(jobs::plot(&input, &options)?.outcome())
    })
}

/// A table's name, columns and cells.
type NamedTable = (String, Vec<String>, Vec<Vec<String>>);

/// A study's tables, and warnings about them.
#[pyfunction]
pub fn study_tables(
    py: Python<'_>,
    study: PathBuf,
    analyses: PathBuf,
    preset: Option<&str>,
) -> PyResult<(Vec<NamedTable>, Vec<String>)> {
    Guard::default().run(py, || {
        let (study, origin) = AnyStudy::open_tables(&study, &analyses, preset.map(str::parse).transpose()?)?;
        let stale = study.has_stale_tables().then(|| {
            let name = study.name();
            format!(
                "The tables of {name} are from other settings than its file now gives; run the study again."
            )
        });
        let tables = study.read_tables()?.into_iter();
        Ok((
            tables.map(|(name, table)| (name, table.columns().to_vec(), table.cells().to_vec())).collect(),
            origin.into_iter().chain(stale).collect(),
        ))
    })
}
