use std::path::PathBuf;

use data::{Error, Result};
use lego::config::Preset;

use super::{
    delivery::Delivery,
    options::{Analyses, Json},
    output::note,
    signals::{PromptStop, stop_flag},
    study_progress::{Bar, time_in_words},
};
use crate::jobs::{AnyStudy, STUDY_STOPPED, StudyOptions, StudyReport, study, study_task};

/// Run a grid of configs and seeds, and gather tidy tables beside its study.toml
///
/// Studies share their runs, and only what is missing is done. Stopped or killed, a study goes on from
/// where it was. Tables of other runs, such as those of another precision, are kept under earlier/.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp study replay --dry-run")]
pub struct Arguments {
    /// A study.toml, its folder, a name under analyses/, or a built-in name (see `list`)
    study: PathBuf,
    /// Run the study at this preset's size; its tables go into a folder of their own
    #[arg(long)]
    preset: Option<Preset>,
    /// Changes nothing, since a study always goes on from where it was
    #[arg(long = "resume")]
    _resume: bool,
    #[command(flatten)]
    options: StudyOptions,
    #[command(flatten)]
    analyses: Analyses,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<Delivery> {
        let stop = PromptStop::with_message(STUDY_STOPPED)?;
        let opened = AnyStudy::open(&self.study, &self.analyses.analyses, self.preset)?;
        let report = study(opened, &self.options, None, &stop.requested, &Bar::new(&stop));
        if matches!(report, Err(Error::Stopped(_))) {
            stop.end_if_requested();
        }
        let report = report?;
        report.moves().into_iter().for_each(note);
        let estimate = match &report {
            StudyReport::Status { plan: Some(plan), .. } => format!("\n{}", time_in_words(plan)),
            _ => String::new(),
        };
        let mut outcome = report.outcome();
        outcome.text += &estimate;
        Ok(outcome.into())
    }
}

/// One task of a job array that `study --slurm` submitted
#[derive(clap::Args)]
pub struct TaskArguments {
    #[arg(long, default_value = "lego")]
    domain: String,
    #[arg(long)]
    runs: PathBuf,
    #[arg(long)]
    batch: PathBuf,
    #[arg(long)]
    index: usize,
}

impl TaskArguments {
    pub fn run(self) -> Result<()> {
        study_task(&self.domain, &self.batch, self.index, &self.runs, &*stop_flag()?)
    }
}
