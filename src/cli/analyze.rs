use std::path::PathBuf;

use crate::{inspect::Logs, lego::runs::Run, study::analyze_by_name};
use data::{Error, Result};

use super::{
    options::{Analyses, Json},
    output::{note, print_files_with, warn_of},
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
        for (index, run) in runs.iter().enumerate() {
            let (name, place) = (run.name(), run.location());
            if !run.is_finished() {
                return Err(Error::Failed(format!(
                    "{} is unfinished; finish it with `train --resume`",
                    place.display()
                )));
            } else if runs[..index].iter().any(|other| other.name() == name && other.location() != place) {
                return Err(Error::Usage(format!(
                    "two runs are named {name}, so their tables would collide; rename one"
                )));
            }
        }
        let files = runs.iter().map(|run| analyze_by_name(run, &self.analyses.analyses));
        let files = files.collect::<Result<Vec<_>>>()?.concat();
        let mut warnings = warn_of(runs.iter().map(Run::config));
        for run in &runs {
            warnings.extend(Logs::of(run)?.warning().inspect(|warning| note(format!("warning: {warning}"))));
        }
        print_files_with(&files, self.json.json.then(|| serde_json::json!({ "warnings": warnings })))
    }
}
