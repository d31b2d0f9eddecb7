use std::path::PathBuf;

use crate::jobs::{AnyRun, list};
use data::{Result, analysis::Table};
use serde_json::json;

use super::{
    options::{Analyses, Json},
    output::{note, print, print_json},
};
use crate::jobs::common::text::tidy;

/// List runs, imported models and studies, or the snapshots of one run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp list --ckpt run7")]
pub struct Arguments {
    /// List this run's snapshots
    #[arg(long, value_name = "RUN")]
    ckpt: Option<PathBuf>,
    #[command(flatten)]
    analyses: Analyses,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        if let Some(run) = &self.ckpt {
            let run = AnyRun::open(run)?;
            let report = json!({ "run": run.name(), "snapshots": run.snapshots() });
            return if self.json.json {
                print_json(&report)
            } else {
                print(tidy(&Table::of(run.snapshots())))
            };
        }
        let listing = list(&self.analyses.analyses);
        listing.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
        if self.json.json {
            return print_json(&listing);
        }
        let (on_text, on_lego) = listing.runs.into_iter().partition(|run| run.get("experiences").is_some());
        let tables = [on_text, on_lego, listing.models, listing.studies]
            .into_iter()
            .filter(|rows| !rows.is_empty())
            .map(|rows| tidy(&Table::of(rows)));
        print(tables.collect::<Vec<_>>().join("\n\n"))
    }
}
