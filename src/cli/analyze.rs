use std::path::PathBuf;

use crate::jobs::{AnalyzeReport, AnyRun, analyze};
use data::Result;

use super::{
    options::{Analyses, Json},
    output::{note, print_files_with},
};

/// Write tables of a run's attention signatures, accuracies and metrics
///
/// The tables go under analyses/runs/. They include the cosine similarity of attention between snapshots. A
/// run on text also gets a figure of its signatures. A run on modular arithmetic gets the Fourier spectrum of
/// its number embeddings.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp analyze --ckpt run7 run8")]
pub struct Arguments {
    /// The runs to analyse. Each is a run folder, a name under checkpoints/, or the built-in run7
    #[arg(long, value_name = "RUN", required = true, num_args = 1..)]
    ckpt: Vec<PathBuf>,
    #[command(flatten)]
    analyses: Analyses,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let runs = self.ckpt.iter().map(AnyRun::open).collect::<Result<Vec<_>>>()?;
        let AnalyzeReport { files, warnings } = analyze(&runs, &self.analyses.analyses)?;
        warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
        print_files_with(&files, self.json.json.then(|| serde_json::json!({ "warnings": warnings })))
    }
}
