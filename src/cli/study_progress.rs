//! How long a study will take, and how far it has come.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::study::{Cache, Study, StudyObserver, estimate_seconds};
use data::Error;
use indicatif::ProgressBar;

use super::{
    output::{duration, note, progress_bar},
    signals::PromptStop,
};

/// The time for all runs, in seconds and in words.
pub fn total(estimates: &[Option<f64>], parallel: usize) -> (Option<f64>, String) {
    let seconds = estimates.iter().copied().sum::<Option<f64>>().map(|seconds| seconds / parallel as f64);
    let words =
        seconds.map(|seconds| format!("About {} on this machine, {parallel} at a time.", duration(seconds)));
    (
        seconds,
        words
            .unwrap_or_else(|| "The time is unknown, since some runs cannot run on this machine.".to_owned()),
    )
}

/// Overall progress, in milliseconds of estimated work.
pub struct Bar<'a> {
    study: &'a Study,
    stop: &'a PromptStop,
    pub bar: ProgressBar,
    work: Vec<(f64, AtomicU64)>,
    ended: AtomicUsize,
}

impl<'a> Bar<'a> {
    pub fn new(study: &'a Study, cache: &Cache, parallel: usize, stop: &'a PromptStop) -> Self {
        let seconds = estimate_seconds(study, cache);
        let trained = seconds.iter().filter(|&&seconds| seconds == Some(0.0)).count();
        note(format!(
            "{}: {} runs, {trained} already trained. {}",
            study.name,
            study.runs.len(),
            total(&seconds, parallel).1
        ));
        let seconds: Vec<f64> = seconds.into_iter().map(|seconds| seconds.unwrap_or(1.0)).collect();
        let total = seconds.iter().sum::<f64>();
        let work = seconds.into_iter().map(|seconds| (seconds * 1e3, AtomicU64::new(0))).collect();
        Self { study, stop, bar: progress_bar((total * 1e3) as u64), work, ended: AtomicUsize::new(trained) }
    }
}

impl StudyObserver for Bar<'_> {
    fn training(&self, _: usize, is_training: bool) {
        if is_training { self.stop.delay() } else { self.stop.allow() }
    }

    fn progress(&self, run: usize, share: f64) {
        let (whole, counted) = &self.work[run];
        let done = (whole * share) as u64;
        self.bar.inc(done.saturating_sub(counted.fetch_max(done, Relaxed)));
    }

    fn ended(&self, run: usize, failure: Option<&Error>) {
        self.progress(run, 1.0);
        let newly = usize::from(self.work[run].0 > 0.0);
        let count =
            format!("{} of {} runs", self.ended.fetch_add(newly, Relaxed) + newly, self.study.runs.len());
        match failure {
            Some(error) => self.bar.suspend(|| note(format!("Failed: {}: {error}", self.study.runs[run]))),
            None if self.bar.is_hidden() && newly > 0 => note(format!("{count}: {}", self.study.runs[run])),
            None => {}
        }
        self.bar.set_message(count);
    }
}
