//! The folder of runs that all studies share, where a run's name is the hash of what decides it.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Domain, Measure, Study};
use data::{
    Error, Result,
    analysis::Table,
    store::{Lock, leftover_of, names_in, read_table, remove, write_file, write_table},
};

/// Raised when a change alters every table, so that runs are measured again, but not retrained. For one table,
/// see [`Measure::revision`].
const MEASURES_VERSION: u32 = 1;
const FAILURE: &str = "failure.txt";
/// The fingerprint of the run that a folder's tables were measured from.
const FINGERPRINT: &str = "fingerprint.txt";

/// A config to train, and the tables to make of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Job<D: Domain> {
    pub config: D::Config,
    pub tables: Vec<D::Measure>,
    /// Identifies the user's own observer and strategy, which the config does not describe; usually empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub own_code: String,
}

pub(super) fn short_hash(text: &str) -> String {
    Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl<D: Domain> Job<D> {
    /// The run's name in the cache.
    pub fn id(&self) -> String {
        short_hash(&(D::identity(&self.config) + &self.own_code))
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

/// The number of a study's runs in each state.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Tally {
    pub runs: usize,
    pub finished: usize,
    /// Failed runs also count as missing, since they are tried again.
    pub failed: usize,
    pub missing: usize,
}

/// A table's file in the folder of one run's tables.
fn cached_file(measured: &Path, table: impl Measure) -> PathBuf {
    measured.join(match table.revision() {
        1 => table.file(),
        revision => format!("{table}-{revision}.csv"),
    })
}

/// Whether a folder's tables were measured from a run as it is now. Tables without a fingerprint count if
/// they were written after the run.
fn tables_are_of<D: Domain>(run: &D::Run, measured: &Path) -> bool {
    if let Ok(stored) = std::fs::read_to_string(measured.join(FINGERPRINT)) {
        return D::fingerprint(run).is_ok_and(|now| now == stored);
    }
    let written = |&table| cached_file(measured, table).metadata().ok()?.modified().ok();
    D::Measure::ALL.iter().filter_map(written).min() >= D::last_written(run)
}

#[derive(Clone, Debug)]
pub struct Cache(PathBuf);

impl Cache {
    /// The folder need not exist yet.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// A job's run, which any command can open.
    pub fn run_folder(&self, job: &Job<impl Domain>) -> PathBuf {
        self.0.join(job.id())
    }

    fn measured_folder(&self, job: &Job<impl Domain>) -> PathBuf {
        self.0.join(format!("measured-{MEASURES_VERSION}")).join(job.id())
    }

    pub fn status<D: Domain>(&self, job: &Job<D>) -> Status {
        let measured = self.measured_folder(job);
        let run = D::open(&self.run_folder(job)).ok().filter(D::is_finished);
        let trained = run.is_some();
        let has_tables = job.tables.iter().all(|&table| cached_file(&measured, table).exists());
        if has_tables && run.is_some_and(|run| tables_are_of::<D>(&run, &measured)) {
            return Status::Finished;
        }
        match std::fs::read_to_string(measured.join(FAILURE)) {
            Ok(reason) => Status::Failed(reason),
            Err(_) if trained => Status::Unmeasured,
            Err(_) => Status::Untrained,
        }
    }

    pub fn tally(&self, study: &Study<impl Domain>) -> Tally {
        let statuses = Vec::from_iter(study.runs.iter().map(|run| self.status(&run.job)));
        let finished = statuses.iter().filter(|status| **status == Status::Finished).count();
        let failed = statuses.iter().filter(|status| matches!(status, Status::Failed(_))).count();
        Tally { runs: statuses.len(), finished, failed, missing: statuses.len() - finished }
    }

    pub(super) fn table<D: Domain>(&self, job: &Job<D>, table: D::Measure) -> Result<Table> {
        read_table(&cached_file(&self.measured_folder(job), table))
    }

    pub(super) fn forget_failure(&self, job: &Job<impl Domain>) -> Result<()> {
        remove(&self.measured_folder(job).join(FAILURE))
    }

    pub(super) fn record_failure(&self, job: &Job<impl Domain>, reason: &str) -> Result<()> {
        write_file(&self.measured_folder(job).join(FAILURE), reason.as_bytes())
    }

    /// Does what is missing of a job, and calls `train` with the run's folder. Gives [`Error::Busy`] if another
    /// process is at the job, and [`Error::Stopped`] once `stop` is set. Any other failure is kept for [`Cache::status`].
    pub(super) fn work<D: Domain>(
        &self,
        job: &Job<D>,
        stop: &AtomicBool,
        train: impl Fn(&Path) -> Result<()>,
    ) -> Result<()> {
        let measured = self.measured_folder(job);
        let _lock = Lock::take(&measured)?;
        self.forget_failure(job)?;
        for name in names_in(&measured)?.iter().filter(|name| leftover_of(name).is_some()) {
            remove(&measured.join(name))?;
        }
        let folder = self.run_folder(job);
        let attempt = || {
            train(&folder)?;
            let run = D::open(&folder)?;
            if !tables_are_of::<D>(&run, &measured) {
                D::Measure::ALL.iter().try_for_each(|&table| remove(&cached_file(&measured, table)))?;
            }
            write_file(&measured.join(FINGERPRINT), D::fingerprint(&run)?.as_bytes())?;
            for &table in job.tables.iter().filter(|&&table| !cached_file(&measured, table).exists()) {
                if stop.load(Ordering::Relaxed) {
                    return Err(Error::Stopped(format!("stopped and saved before the table {table}")));
                }
                write_table(&cached_file(&measured, table), &D::measure(table, &run, &job.config)?)?;
            }
            Ok(())
        };
        attempt().inspect_err(|error| {
            let reason = match error {
                Error::Busy(_) | Error::Stopped(_) => return,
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
