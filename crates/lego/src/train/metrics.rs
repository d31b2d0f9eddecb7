//! A run's continual-learning metrics. A metric that is undefined carries the reason.

use super::{
    JUDGED, ashley_metrics,
    undefined::{IMPORTED, JOINT, UNFINISHED},
};
use crate::{
    config::{AidsConfig, StrategyName},
    inspect::Logs,
    runs::Run,
};
use data::{
    Result,
    analysis::{Metric, continual_metrics},
};

/// Every continual-learning metric of a run.
pub fn run_metrics(run: &Run) -> Result<Vec<Metric>> {
    Ok([accuracy_metrics(run)?, ashley_metrics(run)?].concat())
}

/// The metrics of a run's accuracies. A metric is undefined if the run's config or state would make its name untrue.
pub(crate) fn accuracy_metrics(run: &Run) -> Result<Vec<Metric>> {
    let supervised = run.config().task.supervised;
    let change = Logs::of(run)?.change();
    let no_transfer = AidsConfig::why_no_transfer(run.config().aids.summary());
    let checked = |metric: Metric| {
        let reason = match metric.metric {
            _ if run.is_imported() => IMPORTED,
            // The windows of a half-done experience would pass for final ones.
            _ if !run.is_finished() => UNFINISHED,
            _ if change.is_some() => change.as_deref().unwrap_or_default(),
            name if !name.ends_with("_accuracy") && run.config().strategy.name == StrategyName::Joint => {
                JOINT
            }
            "forward_transfer" if no_transfer.is_some() => no_transfer.unwrap_or_default(),
            "generalization_accuracy" if supervised > JUDGED => "a5 is supervised",
            "generalization_accuracy" => return metric,
            _ if supervised < JUDGED => "a4 is not supervised",
            _ => return metric,
        };
        Metric::new(metric.metric, Err(reason.to_owned()))
    };
    Ok(continual_metrics(&run.accuracy_log()?).into_iter().map(checked).collect())
}
