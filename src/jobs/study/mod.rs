//! Running a grid of configs and seeds, and gathering its tables.

mod kinds;
mod options;
mod own_code;
mod report;

use std::{
    collections::BTreeMap,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use study::{Cache, Domain, Job, Slurm, Study, StudyObserver, Tally, gather, run_locally_with};

use data::{
    Error, Result,
    error::{require, usage},
    interrupt::interruptible,
};
pub use kinds::AnyStudy;
use kinds::{Kind, either};
use lego::studies::Lego;
pub use options::StudyOptions;
pub use own_code::{AdditionsFor, OwnCode};
pub use report::{StudyPlan, StudyReport};
use text::studies::Text;

pub const STUDY_STOPPED: &str = "stopped; the runs are saved, and the same command goes on with them";

/// Receives a study's progress, from several threads.
pub trait StudyProgress: StudyObserver {
    /// The runs are about to be trained on this machine. Making the plan takes a timing of each kind of run.
    fn begin(&self, _tally: Tally, _plan: &dyn Fn() -> StudyPlan) {}

    /// Work with Slurm begins or ends. It watches the stop flag itself, and must not be cut short.
    fn submitting(&self, _is_submitting: bool) {}

    /// What was submitted to Slurm, in a sentence.
    fn submitted(&self, _sentence: String) {}
}

/// Ignores everything.
impl StudyProgress for () {}

/// Does what is missing of a study, and gathers its tables. Once `stop` is set, the runs in training are saved, and it
/// fails with [`Error::Stopped`]. Runs that fail do not stop the others; the report names them.
pub fn study(
    study: AnyStudy,
    options: &StudyOptions,
    code: Option<&OwnCode<'_>>,
    stop: &AtomicBool,
    progress: &dyn StudyProgress,
) -> Result<StudyReport> {
    either!(study, study => run(study, options, code, stop, progress))
}

fn run<D: Kind>(
    mut study: Study<D>,
    options: &StudyOptions,
    code: Option<&OwnCode<'_>>,
    stop: &AtomicBool,
    progress: &dyn StudyProgress,
) -> Result<StudyReport> {
    options.apply(&mut study)?;
    if let Some(code) = code {
        require!(!options.slurm, "Slurm's tasks run no code of your own; run this study on one machine");
        own_code::attach(&mut study, code)?;
    }
    if options.revise {
        return study.revise_tables().map(StudyReport::Revised);
    }
    let cache = Cache::new(options.runs.clone().unwrap_or_else(|| "runs".into()));
    // The user's code may not be safe to call from several threads at once.
    let room = if code.is_some() { 1 } else { study.parallelism() };
    let parallel = options.jobs.map_or(room, |jobs| jobs.get());
    let plan = || StudyPlan {
        study: study.name.clone(),
        runs: study.runs.iter().map(ToString::to_string).collect(),
        seconds: D::estimate_seconds(&study, &cache),
        parallel,
    };
    let status = || {
        let is_queued = options.slurm && !options.dry_run;
        Ok(StudyReport::Status {
            study: study.name.clone(),
            tally: cache.tally(&study),
            queue: if is_queued { Slurm::states(&study, &cache)? } else { BTreeMap::new() },
            plan: options.dry_run.then(plan),
        })
    };
    if options.dry_run || options.status {
        return status();
    }
    if code.is_none() {
        own_code::refuse_need(&study)?;
    }
    study.check_folders(&cache)?;
    if options.slurm {
        progress.submitting(true);
        if !options.slurm().advance(&study, &cache, stop, &|sentence| progress.submitted(sentence))? {
            return status();
        }
        progress.submitting(false);
    } else {
        progress.begin(cache.tally(&study), &plan);
        let train = |job: &Job<D>, folder: &Path, progress: &dyn Fn(f64)| {
            let additions =
                code.map(|code| (code.additions)(folder, D::own_strategy(&job.config))).transpose()?;
            D::train_with(additions.unwrap_or_default(), &job.config, folder, stop, progress)
        };
        // Training must not be interrupted within a step. It stops between steps, where it can save.
        interruptible(|| false, || run_locally_with(&study, &cache, parallel, stop, progress, &train));
    }
    if stop.load(Relaxed) {
        return Err(Error::Stopped(STUDY_STOPPED.to_owned()));
    }
    Ok(StudyReport::Gathered {
        gathered: gather(&study, &cache)?,
        warnings: study.warnings().into_iter().collect(),
        failure: study.require_finished(&cache).err(),
    })
}

/// What one task of a Slurm job array does: the job at an index, from 0, of a submitted batch.
pub fn study_task(domain: &str, batch: &Path, index: usize, runs: &Path, stop: &AtomicBool) -> Result<()> {
    match domain {
        Lego::NAME => study::run_task::<Lego>(batch, index, &Cache::new(runs), stop),
        Text::NAME => study::run_task::<Text>(batch, index, &Cache::new(runs), stop),
        _ => Err(usage!("this version has no studies of `{domain}`; submit the study again")),
    }
}
