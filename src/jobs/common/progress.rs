//! Telling a user how far a job has come.

use std::{
    sync::{Mutex, PoisonError},
    time::Instant,
};

use data::printable;
use model::Model;

pub trait Progress {
    /// `share` of the stage that `message` names is done. A job of one stage gives an empty message.
    fn report(&self, share: f64, message: &str);

    /// A sentence about the job that should stay in view.
    fn note(&self, _sentence: &str) {}
}

/// Tells a user about how long this many floating-point operations of a model will take, if that is a minute or more.
pub fn announce_time(progress: &dyn Progress, model: &Model, operations: f64) {
    // Less takes even one slow core under a minute, so the model's speed need not be measured.
    const QUICK: f64 = 1e12;
    // A pass spends about a quarter of its time outside its matrix products.
    const PRODUCTS_SHARE: f64 = 0.75;
    if operations > QUICK
        && let Ok(speed) = model.operations_per_second()
        && let seconds @ 60.0.. = operations / speed / PRODUCTS_SHARE
    {
        progress.note(&format!("Expect this to take about {}.", time_in_words(seconds)));
    }
}

fn time_in_words(seconds: f64) -> String {
    match seconds {
        ..89.5 => format!("{:.0} seconds", (seconds / 10.0).round().max(1.0) * 10.0),
        ..5400.0 => format!("{:.0} minutes", (seconds / 60.0).max(2.0)),
        ..172_800.0 => format!("{:.1} hours", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// For a caller that shows no progress.
pub struct NoProgress;

impl Progress for NoProgress {
    fn report(&self, _: f64, _: &str) {}
}

/// Progress for a log, where a bar would be noise: a line now and then, and none from a short job.
pub struct ProgressLog {
    began: Instant,
    state: Mutex<LogState>,
}

#[derive(Default)]
struct LogState {
    /// The seconds after which the next line is due.
    due: u64,
    /// The seconds and the share at the first report of this stage. A resumed run does not begin at 0.
    first: Option<(u64, f64)>,
    last_share: f64,
}

impl Default for ProgressLog {
    fn default() -> Self {
        Self {
            began: Instant::now(),
            state: LogState { due: Self::SHORTEST_GAP, ..LogState::default() }.into(),
        }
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
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let first = state.first.filter(|_| share >= state.last_share).unwrap_or((seconds, share));
        (state.first, state.last_share) = (Some(first), share);
        (seconds >= state.due).then(|| {
            state.due = seconds + (seconds / 4).clamp(Self::SHORTEST_GAP, Self::LONGEST_GAP);
            let left = match (seconds - first.0) as f64 * (1.0 - share) / (share - first.1) {
                left if left.is_normal() => format!(", about {} left", time_in_words(left)),
                _ => String::new(),
            };
            let stage =
                if message.is_empty() { String::new() } else { format!(" ({})", printable::line(message)) };
            format!(
                "{:.0}% done after {}:{:02}{left}{stage}",
                (100.0 * share).floor(),
                seconds / 60,
                seconds % 60
            )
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
    assert_eq!(
        lines(50),
        [
            "40% done after 0:20, about 30 seconds left (a\\nb)",
            "80% done after 0:40, about 10 seconds left (a\\nb)"
        ]
    );
    assert!((10..30).contains(&lines(3600).len()));
}

#[test]
fn the_time_that_is_left_goes_by_the_speed_of_the_present_stage() {
    let log = ProgressLog::default();
    assert_eq!(log.line_after(30, 0.9, "").unwrap(), "90% done after 0:30");
    assert_eq!(log.line_after(40, 0.0, ""), None);
    assert_eq!(log.line_after(100, 0.1, "").unwrap(), "10% done after 1:40, about 9 minutes left");
}
