//! The continual-learning metrics that accuracies alone decide.

use serde::Serialize;

use super::{
    AccuracyLog, Measured,
    accuracy::TASK,
    range::{CORRELATION, NOT_NEGATIVE, Range, SHARE},
};

const LEARNED: f64 = 0.9;
/// The length in epochs of the windows in the paper's equation 4.
const PRINTED_WINDOW: usize = 10;

/// A named value, or the reason why it is undefined.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Metric {
    pub metric: &'static str,
    pub value: Option<f64>,
    pub undefined_because: Option<String>,
}

impl Metric {
    pub fn new(metric: &'static str, measured: Measured) -> Self {
        let measured = measured.and_then(|value| match value.is_finite() {
            true => Ok(value),
            false => Err("the computation gave no finite number".to_owned()),
        });
        Self { metric, value: measured.clone().ok(), undefined_because: measured.err() }
    }
}

/// The values that the [`continual_metrics`] can take.
pub const METRIC_RANGES: &[(&str, Range)] = &[
    ("task_accuracy", SHARE),
    ("generalization_accuracy", SHARE),
    ("forward_transfer", NOT_NEGATIVE),
    ("performance_maintenance", CORRELATION),
    ("forgetting", CORRELATION),
    ("backward_transfer", CORRELATION),
];

pub fn continual_metrics(log: &AccuracyLog) -> Vec<Metric> {
    let last = log.experiences();
    let at_end = |experience, set: usize| log.at_end(experience, &set.to_string(), TASK);
    vec![
        Metric::new("task_accuracy", log.window(last, &last.to_string(), TASK)),
        Metric::new("generalization_accuracy", log.window(last, &last.to_string(), TASK + 1)),
        Metric::new("forward_transfer", forward_transfer(log)),
        Metric::new("performance_maintenance", maintenance(log)),
        Metric::new("performance_maintenance_as_printed", maintenance_as_printed(log)),
        Metric::new("forgetting", over_earlier_sets(last, &at_end, forgetting)),
        Metric::new("backward_transfer", over_earlier_sets(last, &at_end, backward_transfer)),
    ]
}

fn forward_transfer(log: &AccuracyLog) -> Measured {
    let epochs_to_learn = |experience: usize| {
        let values = log.during(experience, &experience.to_string(), TASK)?;
        let index = values.iter().position(|&accuracy| accuracy > LEARNED);
        index
            .map(|index| index as f64 + 1.0)
            .ok_or(format!("a4 never passes {LEARNED} in experience {experience}"))
    };
    Ok(epochs_to_learn(1)? / epochs_to_learn(2)?)
}

fn contrast(after: f64, before: f64) -> Measured {
    if after + before == 0.0 {
        return Err("a4 of experience 1 is 0 both before and after".to_owned());
    }
    Ok((after - before) / (after + before))
}

fn maintenance(log: &AccuracyLog) -> Measured {
    contrast(log.window(2, "1", TASK)?, log.window(1, "1", TASK)?)
}

/// The paper's equation 4, whose epochs 1-10 and 101-110 are the first ten of experiences 1 and 2.
fn maintenance_as_printed(log: &AccuracyLog) -> Measured {
    let opening = |experience| {
        let values = log.during(experience, "1", TASK)?;
        let first = values.get(..PRINTED_WINDOW).map(|values| values.iter().sum::<f64>());
        first.ok_or(format!("experience {experience} has fewer than {PRINTED_WINDOW} epochs"))
    };
    Ok(contrast(opening(2)?, opening(1)?)? / PRINTED_WINDOW as f64)
}

/// A score on a test set after an experience, as `score(experience, set)`. Both count from 1, and higher is better.
type AtEnd<'a> = &'a dyn Fn(usize, usize) -> Measured;

/// The metrics of scores at the ends of experiences. In `score(experience, set)`, experience 0 is the start of training.
/// They are, in order: the mean score at the end, the mean score right after each set's own experience, forgetting,
/// backward transfer and forward transfer, as Lopez-Paz and Ranzato (2017) and Chaudhry et al. (2018) define them.
pub fn end_metrics(last: usize, score: AtEnd<'_>) -> [Measured; 5] {
    let mean =
        |of_set: &dyn Fn(usize) -> Measured| Ok((1..=last).map(of_set).sum::<Measured>()? / last as f64);
    let next_gains = |score: AtEnd<'_>, set, _| Ok(score(set, set + 1)? - score(0, set + 1)?);
    [
        mean(&|set| score(last, set)),
        mean(&|set| score(set, set)),
        over_earlier_sets(last, score, forgetting),
        over_earlier_sets(last, score, backward_transfer),
        over_earlier_sets(last, score, next_gains),
    ]
}

fn over_earlier_sets(
    last: usize,
    score: AtEnd<'_>,
    change: fn(AtEnd<'_>, usize, usize) -> Measured,
) -> Measured {
    if last < 2 {
        return Err("there is only one experience".to_owned());
    }
    Ok((1..last).map(|set| change(score, set, last)).sum::<Measured>()? / (last - 1) as f64)
}

/// The best score on a set from its own experience to the last but one, minus the last.
fn forgetting(score: AtEnd<'_>, set: usize, last: usize) -> Measured {
    let best =
        (set..last).try_fold(f64::MIN, |best, experience| score(experience, set).map(|one| best.max(one)));
    Ok(best? - score(last, set)?)
}

fn backward_transfer(score: AtEnd<'_>, set: usize, last: usize) -> Measured {
    Ok(score(last, set)? - score(set, set)?)
}
