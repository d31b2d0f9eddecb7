//! A text run's scores at the ends of its experiences, and the metrics of continual learning that follow from them.

use serde::Serialize;

use super::Run;
use data::{
    Result,
    analysis::{Measured, Metric, end_metrics},
};
use train::config::StrategyName;

/// Each metric and its meaning. The first five are of accuracies, and the others are the same of losses.
pub const METRICS: [(&str, &str); 10] = [
    ("final_accuracy", "mean over all experiences, at the end"),
    ("task_accuracy", "mean over all experiences, each right after it was trained"),
    ("forgetting", "an earlier experience's best accuracy minus its last"),
    ("backward_transfer", "an earlier experience's last accuracy minus that right after it was trained"),
    ("forward_transfer", "a later experience's accuracy just before it was trained minus that at the start"),
    ("final_loss", "mean over all experiences, at the end"),
    ("task_loss", "mean over all experiences, each right after it was trained"),
    ("forgetting_in_loss", "an earlier experience's last loss minus its lowest"),
    ("backward_transfer_in_loss", "an earlier experience's loss right after it was trained minus its last"),
    (
        "forward_transfer_in_loss",
        "a later experience's loss at the start minus that just before it was trained",
    ),
];

/// The score on one test set at the start, or at the end of an experience.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct EndScore {
    /// The experience just ended, from 1; 0 for the start.
    pub after: usize,
    pub tested_on: String,
    pub accuracy: f64,
    pub loss: f64,
    pub chance: f64,
    /// `answers` or `tokens`.
    pub accuracy_of: String,
    pub examples: usize,
}

impl Run {
    /// What training measured at the start, and at the end of each experience so far.
    pub fn end_scores(&self) -> Result<Vec<EndScore>> {
        let (table, mut scores) = (self.require_evaluations()?, Vec::new());
        let ends = self.snapshots().iter().filter(|snapshot| snapshot.ends_experience());
        for (after, step) in [(0, 0)].into_iter().chain(ends.map(|end| (end.trained_on, end.step))) {
            for row in table.rows().with("step", step)?.iter() {
                scores.push(EndScore {
                    after,
                    tested_on: row.text("tested_on")?.to_owned(),
                    accuracy: row.number("accuracy")?,
                    loss: row.number("loss")?,
                    chance: row.number("chance")?,
                    accuracy_of: row.text("accuracy_of")?.to_owned(),
                    examples: row.count("examples")?,
                });
            }
        }
        Ok(scores)
    }

    /// The [`METRICS`]. One that the run's state or strategy would make untrue is undefined, with the reason.
    pub fn metrics(&self) -> Result<Vec<Metric>> {
        let names = self.config.names();
        let scores = if self.is_finished() { self.end_scores()? } else { Vec::new() };
        let of = |value: fn(&EndScore) -> f64| {
            end_metrics(names.len(), &|after, set| {
                let name = &names[set - 1];
                let found = scores.iter().find(|score| score.after == after && score.tested_on == *name);
                found.map(value).ok_or_else(|| format!("`{name}` was not measured after experience {after}"))
            })
        };
        // Lower is better for a loss, so its changes are those of its negative.
        let [final_loss, task_loss, changes @ ..] = of(|score| -score.loss);
        let losses = [final_loss, task_loss].map(|loss| loss.map(|loss| -loss));
        let checked = |((name, _), value): ((&'static str, _), Measured)| {
            let value = match self.config.strategy.name {
                _ if !self.is_finished() => Err("the run is unfinished".to_owned()),
                StrategyName::Joint if !name.starts_with("final_") => {
                    Err("joint training has every experience from the start".to_owned())
                }
                _ => value,
            };
            Metric::new(name, value)
        };
        let values = of(|score| score.accuracy).into_iter().chain(losses).chain(changes);
        Ok(METRICS.into_iter().zip(values).map(checked).collect())
    }
}
