use std::{collections::BTreeMap, path::PathBuf};

use crate::study::{
    Cache, Lego, Slurm, Study, Tally, estimate_seconds, gather, run_locally, run_task, set_device,
    set_precision,
};
use data::Result;
use lego::config::{DeviceName, Precision, Preset};
use serde_json::json;

use super::{
    options::{Analyses, Json},
    output::{note, print, print_files_with, print_json, warn_of},
    signals::{PromptStop, stop_flag},
    study_progress::{Bar, total},
};
use crate::jobs::common::text::merged;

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
    /// Where to train: cpu or cuda [default: the study's own; cuda with --gpus]
    #[arg(long)]
    device: Option<DeviceName>,
    /// The number format of a step: f32 or bf16 [default: the study's own]
    #[arg(long)]
    precision: Option<Precision>,
    /// Changes nothing, since a study always goes on from where it was
    #[arg(long = "resume")]
    _resume: bool,
    /// Only count the runs and estimate their time
    #[arg(long)]
    dry_run: bool,
    /// Only say how far the runs have come
    #[arg(long, conflicts_with = "dry_run")]
    status: bool,
    /// Only empty the cells of its stored tables that hold an undefined metric; this needs no run
    #[arg(long, conflicts_with_all = ["dry_run", "status", "slurm"])]
    revise: bool,
    /// The most runs at once [default: as many as the cores allow; on Slurm, no cap]
    #[arg(long, value_name = "N")]
    jobs: Option<std::num::NonZero<usize>>,
    /// The folder of runs that studies share
    #[arg(long, value_name = "DIR", default_value = "runs")]
    runs: PathBuf,
    #[command(flatten)]
    analyses: Analyses,
    #[command(flatten)]
    json: Json,
    /// Submit the missing runs as a job array; run it again to see the status and, at the end, to gather
    #[arg(long, help_heading = "Slurm")]
    slurm: bool,
    /// Stay until the array has ended, then gather
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    wait: bool,
    /// The Slurm partition
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    partition: Option<String>,
    /// GPUs for each run, such as 1 or a100:1
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    gpus: Option<String>,
    /// The time limit of each task, such as 2:00:00; a task that reaches it saves and queues again
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    time: Option<String>,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let stop =
            PromptStop::with_message("stopped; the runs are saved, and the same command goes on with them")?;
        let mut study = Study::open(&self.study, &self.analyses.analyses, self.preset)?;
        let with_gpus = self.gpus.as_ref().filter(|gpus| *gpus != "0").map(|_| DeviceName::Cuda);
        if let Some(device) = self.device.or(with_gpus) {
            set_device(&mut study, device)?;
        }
        if let Some(precision) = self.precision {
            set_precision(&mut study, precision)?;
        }
        if self.revise {
            return print_files_with(&study.revise_tables()?, self.json.json.then(|| json!({})));
        }
        let cache = Cache::new(&self.runs);
        let parallel = self.jobs.map_or(study.parallelism(), |jobs| jobs.get());
        if self.dry_run || self.status {
            return self.print_status(
                &study,
                &cache,
                self.dry_run.then(|| total(&estimate_seconds(&study, &cache), parallel)),
            );
        }
        study.check_folders(&cache)?;
        if self.slurm {
            // A submission must be recorded, and a wait that is stopped ends with the queue's state.
            stop.delay();
            let slurm = Slurm {
                partition: self.partition.clone(),
                gpus: self.gpus.clone(),
                time: self.time.clone(),
                parallel: self.jobs.map(|jobs| jobs.get()),
                wait: self.wait,
            };
            if !slurm.advance(&study, &cache, &stop.requested, &note)? {
                return self.print_status(&study, &cache, None);
            }
            stop.allow();
        } else {
            let bar = Bar::new(&study, &cache, parallel, &stop);
            run_locally(&study, &cache, parallel, &stop.requested, &bar);
            bar.bar.finish_and_clear();
        }
        stop.end_if_requested();
        let gathered = gather(&study, &cache)?;
        for (old, new) in &gathered.set_aside {
            note(format!("The study no longer makes {}; it was moved to {}.", old.display(), new.display()));
        }
        let mut report = json!({ "warnings": warn_of(study.configs()) });
        if let Some(folder) = &gathered.earlier {
            note(format!("The earlier tables are of other runs, and were moved to {}.", folder.display()));
            report["earlier_tables"] = folder.to_string_lossy().into();
        }
        print_files_with(&gathered.written, self.json.json.then_some(report))?;
        study.require_finished(&cache)
    }

    fn print_status(
        &self,
        study: &Study,
        cache: &Cache,
        estimate: Option<(Option<f64>, String)>,
    ) -> Result<()> {
        let tally @ Tally { runs, finished, failed, missing } = cache.tally(study);
        let queue = if self.slurm && !self.dry_run { Slurm::states(study, cache)? } else { BTreeMap::new() };
        if self.json.json {
            let ahead = json!({ "estimated_seconds": estimate.and_then(|pair| pair.0), "slurm": queue });
            return print_json(&merged([json!({ "study": study.name }), json!(tally), ahead]));
        }
        print(format!(
            "{}: {runs} runs; {finished} finished, {missing} to do ({failed} of those failed before)",
            study.name
        ))?;
        queue
            .iter()
            .try_for_each(|(state, count)| print(format!("On Slurm: {count} {}", state.replace('_', " "))))?;
        estimate.map_or(Ok(()), |(_, words)| print(words))
    }
}

/// One task of a job array that `study --slurm` submitted
#[derive(clap::Args)]
pub struct TaskArguments {
    #[arg(long)]
    runs: PathBuf,
    #[arg(long)]
    batch: PathBuf,
    #[arg(long)]
    index: usize,
}

impl TaskArguments {
    pub fn run(self) -> Result<()> {
        run_task::<Lego>(&self.batch, self.index, &Cache::new(self.runs), &*stop_flag()?)
    }
}
