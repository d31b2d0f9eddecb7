//! How long a study will take, and how far it has come.

use std::sync::{
    OnceLock,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use data::Error;
use indicatif::ProgressBar;
use study::{StudyObserver, Tally};

use super::{
    output::{duration, log_progress, note, progress_bar},
    signals::PromptStop,
};
use crate::jobs::{ProgressLog, StudyPlan, StudyProgress};

pub fn time_in_words(plan: &StudyPlan) -> String {
    match plan.total_seconds() {
        Some(seconds) => format!("About {} on this machine, {} at a time.", duration(seconds), plan.parallel),
        None => "The time is unknown, since some runs cannot run on this machine.".to_owned(),
    }
}

/// The bar, which appears when the runs begin and is cleared when this is dropped.
pub struct Bar<'a> {
    stop: &'a PromptStop,
    begun: OnceLock<Begun>,
}

struct Begun {
    runs: Vec<String>,
    bar: ProgressBar,
    log: ProgressLog,
    /// Each run's estimated work and the part of it that is done, in milliseconds.
    work: Vec<(f64, AtomicU64)>,
    ended: AtomicUsize,
}

impl<'a> Bar<'a> {
    pub fn new(stop: &'a PromptStop) -> Self {
        Self { stop, begun: OnceLock::new() }
    }
}

impl Drop for Begun {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl StudyProgress for Bar<'_> {
    fn begin(&self, _: Tally, plan: &dyn Fn() -> StudyPlan) {
        let plan = plan();
        let trained = plan.seconds.iter().filter(|&&seconds| seconds == Some(0.0)).count();
        note(format!(
            "{}: {} runs, {trained} already trained. {}",
            plan.study,
            plan.runs.len(),
            time_in_words(&plan)
        ));
        let work = Vec::from_iter(
            plan.seconds.iter().map(|seconds| (seconds.unwrap_or(1.0) * 1e3, AtomicU64::new(0))),
        );
        let bar = progress_bar(work.iter().map(|run| run.0).sum::<f64>() as u64);
        self.begun.get_or_init(|| Begun {
            runs: plan.runs,
            bar,
            log: ProgressLog::default(),
            work,
            ended: AtomicUsize::new(trained),
        });
    }

    fn submitting(&self, is_submitting: bool) {
        if is_submitting { self.stop.delay() } else { self.stop.allow() }
    }

    fn submitted(&self, sentence: String) {
        note(sentence);
    }
}

impl StudyObserver for Bar<'_> {
    fn training(&self, _: usize, is_training: bool) {
        if is_training { self.stop.delay() } else { self.stop.allow() }
    }

    fn progress(&self, run: usize, share: f64) {
        let Some(Begun { bar, log, work, .. }) = self.begun.get() else { return };
        let (whole, counted) = &work[run];
        let done = (whole * share) as u64;
        bar.inc(done.saturating_sub(counted.fetch_max(done, Relaxed)));
        log_progress(
            bar,
            log,
            bar.position() as f64 / bar.length().unwrap_or(0).max(1) as f64,
            &bar.message(),
        );
    }

    fn ended(&self, run: usize, failure: Option<&Error>) {
        self.progress(run, 1.0);
        let Some(Begun { runs, bar, work, ended, .. }) = self.begun.get() else { return };
        let newly = usize::from(work[run].0 > 0.0);
        let count = format!("{} of {} runs", ended.fetch_add(newly, Relaxed) + newly, runs.len());
        match failure {
            Some(error) => bar.suspend(|| note(format!("Failed: {}: {error}", runs[run]))),
            None if bar.is_hidden() && newly > 0 => note(format!("{count}: {}", runs[run])),
            None => {}
        }
        bar.set_message(count);
    }
}
