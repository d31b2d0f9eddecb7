//! Running a study's jobs on this machine's cores.

use std::{
    collections::{HashMap, VecDeque},
    num::NonZero,
    path::Path,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use crate::{Cache, Domain, Hardware, Job, Status, Study};
use data::{Error, Result};

/// How long to wait before trying again a run that another process holds.
const RETRY_DELAY: Duration = Duration::from_millis(200);

const WAITING_INTERVAL: Duration = Duration::from_millis(20);

/// The most runs that are recorded along with another, each of which holds five files open.
const MAX_SIMILAR_RUNS: usize = 32;

/// Receives a study's progress, from several threads. A run is named by its index in the study.
pub trait StudyObserver: Sync {
    /// A run begins or ceases to train. Only while it trains would ending the process lose work that a stop saves.
    fn training(&self, _run: usize, _is_training: bool) {}

    /// A run has done this share of its steps.
    fn progress(&self, _run: usize, _share: f64) {}

    /// A run is finished, or has failed.
    fn ended(&self, _run: usize, _failure: Option<&Error>) {}

    /// Called again and again on the thread that started the study, while other threads do the work.
    fn waiting(&self) {}
}

/// Ignores everything.
impl StudyObserver for () {}

impl<D: Domain> Study<D> {
    /// How many of its runs this machine has room for at once.
    pub fn parallelism(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let room = |job: &Job<D>| match D::hardware(&job.config) {
            Hardware { uses_gpu: true, .. } => 1,
            Hardware { threads, .. } => cores / threads,
        };
        self.runs.iter().map(|run| room(&run.job)).min().unwrap_or(1).max(1)
    }
}

/// Works on the unfinished runs, `parallel` at a time, until each has finished or failed, or `stop` is set.
/// Experiences that several runs have in common are trained once.
pub fn run_locally<D: Domain>(
    study: &Study<D>,
    cache: &Cache,
    parallel: usize,
    stop: &AtomicBool,
    observer: &dyn StudyObserver,
) {
    let refuse = |job: &Job<D>, _: &Path, _: &dyn Fn(f64)| {
        Err(Error::Failed(format!("this run needs its {}", job.own_code)))
    };
    run_locally_with(study, cache, parallel, stop, observer, &refuse);
}

/// Takes the place of [`Domain::train`] for the jobs that have code of the user's own. Its last argument is told the
/// share of the steps that is done.
pub type Trainer<'a, D> = dyn Fn(&Job<D>, &Path, &dyn Fn(f64)) -> Result<()> + Sync + 'a;

/// [`run_locally`] for a study whose jobs may have code of the user's own. Such a job shares no steps with another,
/// since its observer must see them all.
pub fn run_locally_with<D: Domain>(
    study: &Study<D>,
    cache: &Cache,
    parallel: usize,
    stop: &AtomicBool,
    observer: &dyn StudyObserver,
    own_trainer: &Trainer<'_, D>,
) {
    let pending = study
        .runs
        .iter()
        .map(|run| &run.job)
        .enumerate()
        .filter(|(_, job)| cache.status(job) != Status::Finished);
    let pending = VecDeque::from_iter(pending);
    let mut groups: HashMap<String, Vec<(usize, &Job<D>)>> = HashMap::new();
    for &(index, job) in pending.iter().filter(|(_, job)| job.own_code.is_empty()) {
        D::sharing_key(&job.config)
            .into_iter()
            .for_each(|key| groups.entry(key).or_default().push((index, job)));
    }
    let similar_runs = |index: usize, job: &Job<D>| {
        let group = D::sharing_key(&job.config).and_then(|key| groups.get(&key)).into_iter().flatten();
        let later = group.filter(|other| other.0 > index).take(MAX_SIMILAR_RUNS);
        later.map(|(_, other)| (&other.config, cache.run_folder(other))).collect()
    };
    let threads = parallel.clamp(1, pending.len().max(1));
    let queue = Mutex::new(pending);
    let queue = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let next = || queue().pop_front().filter(|_| !stop.load(Ordering::Relaxed));
    let worker = || {
        while let Some((index, job)) = next() {
            let train = |folder: &Path| {
                observer.training(index, true);
                let progress = |share| observer.progress(index, share);
                let outcome = match job.own_code.is_empty() {
                    true => D::train(&job.config, folder, similar_runs(index, job), stop, &progress),
                    false => own_trainer(job, folder, &progress),
                };
                observer.training(index, false);
                outcome
            };
            match cache.work(job, stop, train) {
                Err(Error::Busy(_)) => {
                    queue().push_back((index, job));
                    std::thread::sleep(RETRY_DELAY);
                }
                Err(Error::Stopped(_)) => {}
                outcome => observer.ended(index, outcome.err().as_ref()),
            }
        }
    };
    if threads == 1 {
        return worker();
    }
    std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(worker)));
        while !workers.iter().all(|worker| worker.is_finished()) {
            observer.waiting();
            std::thread::sleep(WAITING_INTERVAL);
        }
    });
}

/// One job to its end, waiting for any other process that holds it.
pub(super) fn run_one<D: Domain>(job: &Job<D>, cache: &Cache, stop: &AtomicBool) -> Result<()> {
    loop {
        match cache.work(job, stop, |folder| D::train(&job.config, folder, Vec::new(), stop, &|_| ())) {
            Err(Error::Busy(_)) if !stop.load(Ordering::Relaxed) => std::thread::sleep(RETRY_DELAY),
            outcome => return outcome,
        }
    }
}
