use std::path::PathBuf;

use crate::study::metrics_of_table;
use data::Result;
use lego::{runs::Run, train::run_metrics};
use serde_json::{Value, json};

use super::{
    options::Json,
    output::{print, print_json, warn_of},
};
use crate::jobs::common::text::{grid, merged, number};

/// Report transfer, forgetting and the other continual-learning metrics
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp metrics --ckpt run7")]
pub struct Arguments {
    /// A run's folder, a name under checkpoints/, or the built-in run7
    #[arg(long, value_name = "RUN", required_unless_present = "csv")]
    ckpt: Option<PathBuf>,
    /// Any table with the columns epoch, trained_on, tested_on, position and accuracy; Avalanche's
    /// eval_results.csv; or a square matrix with a row for the end of each experience
    #[arg(long, value_name = "FILE", conflicts_with = "ckpt")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let run = self.ckpt.map(Run::open).transpose()?;
        let metrics = match &run {
            Some(run) => run_metrics(run)?,
            None => metrics_of_table(&self.csv.unwrap_or_default())?,
        };
        let warnings = warn_of(run.iter().map(Run::config));
        if self.json.json {
            let values: Value = metrics.iter().map(|metric| (metric.metric, metric.value)).collect();
            let reasons: Value = metrics
                .iter()
                .filter_map(|metric| Some((metric.metric, metric.undefined_because.clone()?)))
                .collect();
            return print_json(&merged([values, json!({ "undefined": reasons, "warnings": warnings })]));
        }
        let rows = metrics.into_iter().map(|metric| {
            let reason = metric.undefined_because.map(|reason| format!("undefined: {reason}"));
            vec![metric.metric.to_owned(), number(metric.value), reason.unwrap_or_default()]
        });
        print(grid(["metric", "value", ""], rows))
    }
}
