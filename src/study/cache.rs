//! The folder of runs that all studies share, where a run's name is the hash of what decides it.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Measure;
use crate::lego::{
    config::Config,
    runs::{Run, numerics_of},
    train::{Ending, Training},
};
use data::{
    Error, Result,
    analysis::Table,
    store::{Lock, leftover_of, names_in, read_table, remove, write_file, write_table},
};

/// Raised when a change alters every table, so that runs are measured again, but not retrained. For one table,
/// see [`Measure::cached_file`].
const MEASURES: u32 = 1;
const FAILURE: &str = "failure.txt";
/// The fingerprint of the run that a folder's tables were measured from.
const FINGERPRINT: &str = "fingerprint.txt";

/// A config to train, and the tables to make of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The run.
    pub config: Config,
    /// The tables.
    pub tables: Vec<Measure>,
}

pub(super) fn short_hash(text: &str) -> String {
    Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Job {
    /// The run's name: a hash of its config and of the numerics version.
    pub fn id(&self) -> String {
        short_hash(&format!("numerics = {}\n{}", numerics_of(&self.config), self.config.departures()))
    }
}

/// How far a job has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// Not begun, or not trained to the end.
    Untrained,
    /// Trained, but some of its tables are not made.
    Unmeasured,
    /// Trained and measured.
    Finished,
    /// Its last attempt ended with this error.
    Failed(String),
}

/// Whether a folder's tables were measured from a run as it is now. Tables without a fingerprint count if
/// they were written after the run.
fn tables_are_of(run: &Run, measured: &Path) -> bool {
    if let Ok(stored) = std::fs::read_to_string(measured.join(FINGERPRINT)) {
        return run.fingerprint().is_ok_and(|now| now == stored);
    }
    let written = |table: &Measure| measured.join(table.cached_file()).metadata().ok()?.modified().ok();
    Measure::ALL.iter().filter_map(written).min() >= run.last_written()
}

/// The shared folder.
#[derive(Clone, Debug)]
pub struct Cache(PathBuf);

impl Cache {
    /// The folder need not exist yet.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// The folder that holds the runs.
    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// A job's run, which any command can open.
    pub fn run_folder(&self, job: &Job) -> PathBuf {
        self.0.join(job.id())
    }

    fn measured_folder(&self, job: &Job) -> PathBuf {
        self.0.join(format!("measured-{MEASURES}")).join(job.id())
    }

    /// How far a job has come.
    pub fn status(&self, job: &Job) -> Status {
        let measured = self.measured_folder(job);
        let run = Run::open(self.run_folder(job)).ok().filter(Run::is_finished);
        let (trained, has) = (run.is_some(), |table: &Measure| measured.join(table.cached_file()).exists());
        if job.tables.iter().all(has) && run.is_some_and(|run| tables_are_of(&run, &measured)) {
            return Status::Finished;
        }
        match std::fs::read_to_string(measured.join(FAILURE)) {
            Ok(reason) => Status::Failed(reason),
            Err(_) if trained => Status::Unmeasured,
            Err(_) => Status::Untrained,
        }
    }

    pub(super) fn table(&self, job: &Job, table: Measure) -> Result<Table> {
        read_table(&self.measured_folder(job).join(table.cached_file()))
    }

    pub(super) fn forget_failure(&self, job: &Job) -> Result<()> {
        remove(&self.measured_folder(job).join(FAILURE))
    }

    pub(super) fn record_failure(&self, job: &Job, reason: &str) -> Result<()> {
        write_file(&self.measured_folder(job).join(FAILURE), reason.as_bytes())
    }

    /// Does what is missing of a job. Gives [`Error::Busy`] if another process is at it; any other
    /// failure is also kept for [`Cache::status`]. `train` is given the training to run.
    pub(super) fn work<'a>(
        &self,
        job: &'a Job,
        stop: &'a AtomicBool,
        train: impl Fn(Training<'a>) -> Result<Ending>,
    ) -> Result<Ending> {
        let measured = self.measured_folder(job);
        let _lock = Lock::take(&measured)?;
        self.forget_failure(job)?;
        for name in names_in(&measured)?.iter().filter(|name| leftover_of(name).is_some()) {
            remove(&measured.join(name))?;
        }
        let folder = self.run_folder(job);
        let attempt = || {
            let ending = train(Training::new(&job.config, &folder).resume(true).stop_on(stop))?;
            if !matches!(ending, Ending::Stopped(_)) {
                let run = Run::open(&folder)?;
                if !tables_are_of(&run, &measured) {
                    Measure::ALL.iter().try_for_each(|table| remove(&measured.join(table.cached_file())))?;
                }
                write_file(&measured.join(FINGERPRINT), run.fingerprint()?.as_bytes())?;
                for table in job.tables.iter().filter(|table| !measured.join(table.cached_file()).exists()) {
                    if stop.load(Ordering::Relaxed) {
                        return Ok(Ending::Stopped(run.snapshots().last().map_or(0, |last| last.step)));
                    }
                    write_table(&measured.join(table.cached_file()), &table.of(&run)?)?;
                }
            }
            Ok(ending)
        };
        attempt().inspect_err(|error| {
            let reason = match error {
                Error::Busy(_) => return,
                Error::Io { .. } | Error::File { .. } => {
                    format!("{error} (to train it afresh, delete {})", folder.display())
                }
                _ => error.to_string(),
            };
            // If this fails too, the job merely shows as untrained; the caller has the first error.
            drop(self.record_failure(job, &reason));
        })
    }
}
