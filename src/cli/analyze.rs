use std::path::PathBuf;

use crate::study::analyze_all;
use data::Result;
use lego::runs::Run;

use super::{
    options::{Analyses, Json},
    output::{note, print_files_with},
};

/// Write runs' signatures, cosines, accuracies and metrics as tidy tables under analyses/runs/
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp analyze --ckpt run7 run8")]
pub struct Arguments {
    /// Runs' folders, names under checkpoints/, or the built-in run7
    #[arg(long, value_name = "RUN", required = true, num_args = 1..)]
    ckpt: Vec<PathBuf>,
    #[command(flatten)]
    analyses: Analyses,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let runs = self.ckpt.iter().map(Run::open).collect::<Result<Vec<_>>>()?;
        let (files, warnings) = analyze_all(&runs, &self.analyses.analyses)?;
        warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
        print_files_with(&files, self.json.json.then(|| serde_json::json!({ "warnings": warnings })))
    }
}
