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
    vec![
        Metric::new("task_accuracy", log.window(last, &last.to_string(), TASK)),
        Metric::new("generalization_accuracy", log.window(last, &last.to_string(), TASK + 1)),
        Metric::new("forward_transfer", forward_transfer(log)),
        Metric::new("performance_maintenance", maintenance(log)),
        Metric::new("performance_maintenance_as_printed", maintenance_as_printed(log)),
        Metric::new("forgetting", over_earlier_sets(log, forgetting)),
        Metric::new("backward_transfer", over_earlier_sets(log, backward_transfer)),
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

fn over_earlier_sets(log: &AccuracyLog, change: fn(&AccuracyLog, usize) -> Measured) -> Measured {
    let last = log.experiences();
    if last < 2 {
        return Err("there is only one experience".to_owned());
    }
    Ok((1..last).map(|set| change(log, set)).sum::<Measured>()? / (last - 1) as f64)
}

/// The best accuracy on a set from its own experience to the last but one, minus the last.
fn forgetting(log: &AccuracyLog, set: usize) -> Measured {
    let after = |experience| log.at_end(experience, &set.to_string(), TASK);
    let best = (set..log.experiences())
        .try_fold(0.0, |best: f64, experience| after(experience).map(|a| best.max(a)));
    Ok(best? - after(log.experiences())?)
}

fn backward_transfer(log: &AccuracyLog, set: usize) -> Measured {
    let after = |experience| log.at_end(experience, &set.to_string(), TASK);
    Ok(after(log.experiences())? - after(set)?)
}
