//! Forgetting, transfer and the other metrics of continual learning.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    AnyRun, Outcome,
    common::text::{bold, grid, merged, number},
};
use data::{Result, analysis::Metric, printable};
use figure::Figure;
use lego::{studies::metrics_of_table, train::run_metrics};
use text::{EndScore, METRICS};

pub struct MetricsReport {
    pub metrics: Vec<Metric>,
    pub warnings: Vec<String>,
    /// For a run on text: its scores at the start and after each experience, and the figure of its curves.
    pub of_text: Option<(Vec<EndScore>, Result<Figure>)>,
}

pub fn metrics(run: &AnyRun) -> Result<MetricsReport> {
    Ok(match run {
        AnyRun::Lego(run) => {
            let warnings = run.config().warnings(run.config().task.length);
            MetricsReport { metrics: run_metrics(run)?, warnings, of_text: None }
        }
        AnyRun::Text(run) => {
            let of_text = Some((run.end_scores()?, run.curves()));
            MetricsReport { metrics: run.metrics()?, warnings: Vec::new(), of_text }
        }
    })
}

/// The metrics of anyone's table of accuracies.
pub fn metrics_of_file(table: &Path) -> Result<MetricsReport> {
    Ok(MetricsReport { metrics: metrics_of_table(table)?, warnings: Vec::new(), of_text: None })
}

/// A row for each test set, with its accuracy and its loss at the start and after each experience.
pub(super) fn end_scores_grid(scores: &[EndScore]) -> String {
    let sets = Vec::from_iter(scores.iter().filter(|score| score.after == 0));
    let moment = |after: usize| {
        after.checked_sub(1).map_or("start".to_owned(), |set| format!("after {}", sets[set].tested_on))
    };
    let moments = Vec::from_iter((0..scores.len() / sets.len().max(1)).map(moment));
    let table = |title: &str,
                 value: fn(&EndScore) -> f64,
                 more: &[&str],
                 cells: &dyn Fn(&EndScore) -> Vec<String>| {
        let row = |set: &&EndScore| {
            let values = scores
                .iter()
                .filter(|score| score.tested_on == set.tested_on)
                .map(|score| number(value(score)));
            [set.tested_on.clone()].into_iter().chain(values).chain(cells(set)).collect()
        };
        let header =
            ["tested on"].into_iter().chain(moments.iter().map(String::as_str)).chain(more.iter().copied());
        format!("{}\n{}", bold(printable::line(title)), grid(header, sets.iter().map(row)))
    };
    let about = |set: &EndScore| vec![number(set.chance), set.accuracy_of.clone(), set.examples.to_string()];
    let accuracy = table("Accuracy", |score| score.accuracy, &["chance", "counting", "examples"], &about);
    format!("{accuracy}\n{}", table("Loss of a target, in nats", |score| score.loss, &[], &|_| Vec::new()))
}

impl MetricsReport {
    pub fn outcome(self) -> Outcome {
        let Self { metrics, warnings, of_text } = self;
        let values: Value = metrics.iter().map(|metric| (metric.metric, metric.value)).collect();
        let reasons =
            metrics.iter().filter_map(|metric| Some((metric.metric, metric.undefined_because.clone()?)));
        let mut json =
            merged([values, json!({ "undefined": Value::from_iter(reasons), "warnings": warnings })]);
        let meanings = if of_text.is_some() { &METRICS[..] } else { &[] };
        let rows = metrics.iter().enumerate().map(|(index, metric)| {
            let reason = metric.undefined_because.as_ref().map(|reason| format!("undefined: {reason}"));
            let remark = reason.or(meanings.get(index).map(|(_, meaning)| meaning.to_string()));
            vec![metric.metric.to_owned(), number(metric.value), remark.unwrap_or_default()]
        });
        let (mut text, mut figure) = (grid(["metric", "value", ""], rows), None);
        if let Some((scores, curves)) = of_text {
            (text, figure) = (format!("{}\n\n{text}", end_scores_grid(&scores)), Some(curves));
            json["results"] = json!(scores);
        }
        Outcome { notes: warnings, figure, ..Outcome::new(text, json) }
    }
}
