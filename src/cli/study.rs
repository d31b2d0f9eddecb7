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

/// Train a grid of configs and seeds, and collect the results in tables
///
/// The tables are written beside the study's study.toml. Studies share runs, so only the missing runs are
/// trained. A study that was stopped or killed resumes when you run it again. Tables from a different set of
/// runs, such as runs at another precision, are moved to earlier/.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp study replay --dry-run")]
pub struct Arguments {
    /// A study.toml file, its folder, a name under analyses/, or a built-in study (see `list`)
    study: PathBuf,
    /// Run the study at this preset's model size. The tables go into a separate folder
    #[arg(long)]
    preset: Option<Preset>,
    /// Has no effect, because a study always resumes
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
