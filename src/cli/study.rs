use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use crate::{
    config::{DeviceName, Precision, Preset},
    study::{Cache, Slurm, Status, Study, gather_in_full, run_locally, run_task},
    train::Ending,
};
use data::{Error, Result};
use serde_json::json;

use super::{
    options::{Analyses, Json},
    output::{merged, note, print, print_files_with, print_json, warn_of},
    signals::{PromptStop, stop_flag},
    study_progress::{Bar, estimates, total},
};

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

/// The longest pause between two looks at the queue; Slurm asks not to be polled often.
const POLL_SECONDS: u64 = 60;

impl Arguments {
    pub fn run(self) -> Result<()> {
        let stop =
            PromptStop::with_message("stopped; the runs are saved, and the same command goes on with them")?;
        let mut study = Study::open(&self.study, &self.analyses.analyses, self.preset)?;
        let with_gpus = self.gpus.as_ref().filter(|gpus| *gpus != "0").map(|_| DeviceName::Cuda);
        if let Some(device) = self.device.or(with_gpus) {
            study.runs.iter_mut().for_each(|run| run.job.config.compute.device = device);
            study.runs.iter().try_for_each(|run| run.job.config.check())?;
        }
        if let Some(precision) = self.precision {
            study.set_precision(precision)?;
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
                self.dry_run.then(|| total(&estimates(&study, &cache), parallel)),
            );
        }
        study.check_folders(&cache)?;
        if self.slurm {
            // A submission must be recorded, and a wait that is stopped ends with the queue's state.
            stop.delay();
            if !self.submit(&study, &cache, &stop.requested)? {
                return self.print_status(&study, &cache, None);
            }
            stop.allow();
        } else {
            let bar = Bar::new(&study, &cache, parallel, &stop);
            run_locally(&study, &cache, parallel, &stop.requested, &bar);
            bar.bar.finish_and_clear();
        }
        stop.end_if_requested();
        let gathered = gather_in_full(&study, &cache)?;
        for (old, new) in &gathered.set_aside {
            note(format!("The study no longer makes {}; it was moved to {}.", old.display(), new.display()));
        }
        let mut report = json!({ "warnings": warn_of(study.runs.iter().map(|run| &run.job.config)) });
        if let Some(folder) = &gathered.earlier {
            note(format!("The earlier tables are of other runs, and were moved to {}.", folder.display()));
            report["earlier_tables"] = folder.to_string_lossy().into();
        }
        print_files_with(&gathered.written, self.json.json.then_some(report))?;
        let lacking = study.runs.iter().filter_map(|run| match cache.status(&run.job) {
            Status::Finished => None,
            Status::Failed(reason) => Some(format!("\n  {run}: {reason}")),
            _ => Some(format!("\n  {run}: unfinished")),
        });
        match lacking.collect::<Vec<_>>()[..] {
            [] => Ok(()),
            ref lacking => Err(Error::Failed(format!(
                "{} of {} runs failed, and are in no table; the same command tries them again:{}",
                lacking.len(),
                study.runs.len(),
                lacking.concat()
            ))),
        }
    }

    /// Submits what is missing, and says whether the study's tasks have all ended.
    fn submit(&self, study: &Study, cache: &Cache, stop: &AtomicBool) -> Result<bool> {
        let mut slurm = Slurm::default();
        (slurm.partition, slurm.gpus, slurm.time) =
            (self.partition.clone(), self.gpus.clone(), self.time.clone());
        slurm.parallel = self.jobs.map(|jobs| jobs.get());
        let program =
            std::env::current_exe().map_err(|source| Error::Io { path: "this program".into(), source })?;
        if Slurm::conclude(study, cache)? {
            return Ok(true);
        }
        let submit = || {
            let ids = slurm.submit(study, cache, &program)?;
            ids.iter().for_each(|id| note(format!("Submitted job array {id}.")));
            Slurm::held_back(study, cache)
        };
        let (began, mut held_back) = (std::time::Instant::now(), submit()?);
        if held_back > 0 {
            let next = if self.wait {
                "they follow as it has room"
            } else {
                "run this again, or with --wait, to submit them"
            };
            note(format!("The cluster limits submitted jobs, so {held_back} runs are held back; {next}."));
        }
        while held_back > 0 || !Slurm::queued(study, cache)?.is_empty() {
            if !self.wait || stop.load(Relaxed) {
                return Ok(false);
            }
            let pause = (began.elapsed().as_secs() / 10).clamp(2, POLL_SECONDS);
            (0..pause)
                .take_while(|_| !stop.load(Relaxed))
                .for_each(|_| std::thread::sleep(Duration::from_secs(1)));
            if held_back > 0 && !stop.load(Relaxed) {
                held_back = submit()?;
            }
        }
        Slurm::conclude(study, cache).map(|_| true)
    }

    fn print_status(
        &self,
        study: &Study,
        cache: &Cache,
        estimate: Option<(Option<f64>, String)>,
    ) -> Result<()> {
        let statuses: Vec<_> = study.runs.iter().map(|run| cache.status(&run.job)).collect();
        let finished = statuses.iter().filter(|status| **status == Status::Finished).count();
        let failed = statuses.iter().filter(|status| matches!(status, Status::Failed(_))).count();
        let (runs, mut queue) = (statuses.len(), BTreeMap::new());
        for state in if self.slurm && !self.dry_run { Slurm::queued(study, cache)? } else { Vec::new() } {
            *queue.entry(state.to_lowercase()).or_insert(0) += 1;
        }
        let held_back = if self.slurm && !self.dry_run { Slurm::held_back(study, cache)? } else { 0 };
        queue.extend((held_back > 0).then(|| ("held_back".to_owned(), held_back)));
        if self.json.json {
            let counts = json!({ "study": study.name, "runs": runs, "finished": finished, "failed": failed, "missing": runs - finished });
            return print_json(&merged([
                counts,
                json!({ "estimated_seconds": estimate.and_then(|pair| pair.0), "slurm": queue }),
            ]));
        }
        print(format!(
            "{}: {runs} runs; {finished} finished, {} to do ({failed} of those failed before)",
            study.name,
            runs - finished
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
        match run_task(&self.batch, self.index, &Cache::new(self.runs), &*stop_flag()?)? {
            Ending::Stopped(step) => Err(Error::Failed(format!("stopped and saved after step {step}"))),
            _ => Ok(()),
        }
    }
}
