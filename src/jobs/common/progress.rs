//! Telling a user how far a job has come.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use data::printable;

pub trait Progress {
    /// `share` of the stage that `message` names is done. A job of one stage gives an empty message.
    fn report(&self, share: f64, message: &str);
}

/// For a caller that shows no progress.
pub struct NoProgress;

impl Progress for NoProgress {
    fn report(&self, _: f64, _: &str) {}
}

/// Progress for a log, where a bar would be noise: a line now and then, and none from a short job.
pub struct ProgressLog {
    began: Instant,
    /// The seconds after which the next line is due.
    due: AtomicU64,
}

impl Default for ProgressLog {
    fn default() -> Self {
        Self { began: Instant::now(), due: AtomicU64::new(Self::SHORTEST_GAP) }
    }
}

impl ProgressLog {
    const SHORTEST_GAP: u64 = 20;
    const LONGEST_GAP: u64 = 600;

    /// The line to print, if one is due. The arguments are those of [`Progress::report`].
    pub fn line(&self, share: f64, message: &str) -> Option<String> {
        self.line_after(self.began.elapsed().as_secs(), share, message)
    }

    fn line_after(&self, seconds: u64, share: f64, message: &str) -> Option<String> {
        (seconds >= self.due.load(Relaxed)).then(|| {
            self.due.store(seconds + (seconds / 4).clamp(Self::SHORTEST_GAP, Self::LONGEST_GAP), Relaxed);
            let stage =
                if message.is_empty() { String::new() } else { format!(" ({})", printable::line(message)) };
            format!("{:.0}% done after {}:{:02}{stage}", (100.0 * share).floor(), seconds / 60, seconds % 60)
        })
    }
}

#[test]
fn a_log_gets_nothing_from_a_short_job_and_a_few_lines_from_a_long_one() {
    let lines = |seconds: u64| {
        let log = ProgressLog::default();
        let report = |tick: u64| log.line_after(tick / 10, tick as f64 / (10 * seconds) as f64, "a\nb");
        Vec::from_iter((0..10 * seconds).filter_map(report))
    };
    assert!(lines(19).is_empty());
    assert_eq!(lines(50), ["40% done after 0:20 (a\\nb)", "80% done after 0:40 (a\\nb)"]);
    assert!((10..30).contains(&lines(3600).len()));
}
