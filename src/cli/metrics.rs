use std::path::PathBuf;

use super::{default_name::ExplicitFlags, delivery::Delivery, figure_out::FigureOut, options::Json};
use crate::jobs::{AnyRun, metrics, metrics_of_file};
use data::{Result, error::require};

/// Report forgetting, transfer and other continual-learning metrics
///
/// For a run on text, the command also plots accuracy and loss over training.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp metrics --ckpt run7")]
pub struct Arguments {
    /// A run folder, a name under checkpoints/, or the built-in run7
    #[arg(long, value_name = "RUN", required_unless_present = "csv")]
    ckpt: Option<PathBuf>,
    /// Read accuracies from a CSV file instead of a run. Three layouts are accepted: a table with the columns
    /// epoch, trained_on, tested_on, position and accuracy; Avalanche's eval_results.csv; or a square matrix
    /// with one row for the end of each experience
    #[arg(long, value_name = "FILE", conflicts_with = "ckpt")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    out: FigureOut,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        let run = self.ckpt.map(AnyRun::open).transpose()?;
        if let Some(run @ AnyRun::Text(_)) = &run {
            let file = self.out.named_after(explicit, &[], "metrics", run.name())?;
            return Ok(Delivery::with_figure(metrics(run)?.outcome(), file, "curves"));
        }
        require!(
            !self.out.is_asked_for(),
            "`metrics` draws only the curves of a run on text; for those of a LEGO run, use `analyze` and then `figures`"
        );
        let report = run.as_ref().map_or_else(|| metrics_of_file(&self.csv.unwrap_or_default()), metrics)?;
        Ok(report.outcome().into())
    }
}
