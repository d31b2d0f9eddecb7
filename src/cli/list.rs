use std::path::PathBuf;

use crate::{
    lego::{exchange::TextModel, runs::Run},
    study::Study,
};
use data::{Result, analysis::Table};
use serde_json::json;

use super::{
    options::{Analyses, Json},
    output::{note, print, print_json, tidy},
};

/// List the runs, imported models and studies, or one run's snapshots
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
            let run = Run::open(run)?;
            let report = json!({ "run": run.name(), "snapshots": run.snapshots() });
            return if self.json.json {
                print_json(&report)
            } else {
                print(tidy(&Table::of(run.snapshots())))
            };
        }
        let run = |name: &String| {
            let run = Run::open(name).inspect_err(|error| note(format!("warning: {error}"))).ok()?;
            let config = run.config();
            Some(json!({
                "run": name, "arch": config.model.arch, "layers": config.model.layers, "heads": config.model.heads,
                "encoding": config.task.encoding, "story": config.task.story.to_string(), "seed": config.seed,
                "finished": run.is_finished(), "aids": config.aids.summary(),
            }))
        };
        let analyses = &self.analyses.analyses;
        let study = |name: &String| {
            let study = Study::named(name, analyses, None)
                .inspect_err(|error| note(format!("warning: {error}")))
                .ok()?;
            Some(json!({ "study": name, "runs": study.runs.len(), "description": study.description }))
        };
        let import = |name: &String| {
            let import = TextModel::open(name).inspect_err(|error| note(format!("warning: {error}"))).ok()?;
            let model = &import.shape().model;
            Some(json!({
                "model": name, "arch": model.arch, "layers": model.layers, "heads": model.heads, "width": model.width, "source": import.source(),
            }))
        };
        let models: Vec<_> = TextModel::known_names().iter().filter_map(import).collect();
        let runs: Vec<_> = Run::known_names().iter().filter_map(run).collect();
        let studies: Vec<_> = Study::known_names(analyses).iter().filter_map(study).collect();
        if self.json.json {
            return print_json(&json!({ "runs": runs, "models": models, "studies": studies }));
        }
        let tables = [runs, models, studies]
            .into_iter()
            .filter(|rows| !rows.is_empty())
            .map(|rows| tidy(&Table::of(rows)));
        print(tables.collect::<Vec<_>>().join("\n\n"))
    }
}
