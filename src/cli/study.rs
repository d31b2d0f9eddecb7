use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use indicatif::ProgressBar;
use lego_interp::{
    Error, Result,
    config::{DeviceName, Preset},
    study::{Cache, Slurm, Status, Study, StudyObserver, gather, run_locally, run_task},
    train::{Ending, estimate_seconds},
};
use serde_json::json;

use super::{
    options::{Analyses, Json},
    output::{duration, merged, note, print, print_files, print_json, progress_bar, stop_flag},
};

/// Run a grid of configs and seeds, and gather tidy tables beside its study.toml
///
/// Studies share their runs, and only what is missing is done. Stopped or killed, a study goes on from
/// where it was.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp study replay --dry-run")]
pub struct Arguments {
    /// A name under analyses/, a study's folder, or a study.toml
    study: PathBuf,
    /// Run it at this preset's size; its tables go into a folder of their own
    #[arg(long)]
    preset: Option<Preset>,
    /// Where to train: cpu or cuda [default: the study's own; cuda with --gpus]
    #[arg(long)]
    device: Option<DeviceName>,
    /// Only count the runs and estimate their time
    #[arg(long)]
    dry_run: bool,
    /// Only say how far the runs have come
    #[arg(long, conflicts_with = "dry_run")]
    status: bool,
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
    /// The partition
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    partition: Option<String>,
    /// GPUs for each run, such as 1 or a100:1
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    gpus: Option<String>,
    /// The time limit of each task, such as 2:00:00; a task that reaches it saves and queues again
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    time: Option<String>,
}

const POLL: Duration = Duration::from_secs(2);

impl Arguments {
    pub fn run(self) -> Result<()> {
        let mut study = Study::open(&self.study, &self.analyses.analyses, self.preset)?;
        let with_gpus = self.gpus.as_ref().filter(|gpus| *gpus != "0").map(|_| DeviceName::Cuda);
        if let Some(device) = self.device.or(with_gpus) {
            study.runs.iter_mut().for_each(|run| run.job.config.compute.device = device);
            study.runs.iter().try_for_each(|run| run.job.config.check())?;
        }
        let (cache, stop) = (Cache::new(&self.runs), stop_flag()?);
        let parallel = self.jobs.map_or(study.parallelism(), |jobs| jobs.get());
        if self.dry_run {
            let seconds = estimates(&study, &cache)?.iter().sum::<f64>() / parallel as f64;
            return self.print_status(&study, &cache, Some((seconds, parallel)));
        } else if self.status {
            return self.print_status(&study, &cache, None);
        } else if self.slurm {
            if !self.submit(&study, &cache, &stop)? {
                return self.print_status(&study, &cache, None);
            }
        } else {
            let bar = Bar::new(&study, estimates(&study, &cache)?, parallel);
            run_locally(&study, &cache, parallel, &stop, &bar);
            bar.bar.finish_and_clear();
            if stop.load(Relaxed) {
                return Err(Error::Failed(
                    "stopped; the runs are saved, and the same command goes on with them".into(),
                ));
            }
        }
        print_files(&gather(&study, &cache)?, self.json.json)?;
        let lacking = study.runs.iter().filter_map(|run| match cache.status(&run.job) {
            Status::Finished => None,
            Status::Failed(reason) => Some(format!("\n  {run}: {reason}")),
            _ => Some(format!("\n  {run}: unfinished")),
        });
        match lacking.collect::<Vec<_>>()[..] {
            [] => Ok(()),
            ref lacking => Err(Error::Failed(format!(
                "{} of {} runs failed, and are missing from the tables (runs.csv marks them):{}",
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
        let failed = study.runs.iter().any(|run| matches!(cache.status(&run.job), Status::Failed(_)));
        if failed && Slurm::queued(study, cache)?.is_empty() {
            // Or a run that always fails would keep the others' tables from ever being written.
            gather(study, cache)?;
            note(
                "Some runs failed; runs.csv says why. The others are gathered, and these are submitted again.",
            );
        }
        for id in slurm.submit(study, cache, &program)? {
            note(format!("Submitted job array {id}."));
        }
        while !Slurm::queued(study, cache)?.is_empty() {
            if !self.wait || stop.load(Relaxed) {
                return Ok(false);
            }
            std::thread::sleep(POLL);
        }
        Ok(true)
    }

    fn print_status(&self, study: &Study, cache: &Cache, estimate: Option<(f64, usize)>) -> Result<()> {
        let statuses: Vec<_> = study.runs.iter().map(|run| cache.status(&run.job)).collect();
        let finished = statuses.iter().filter(|status| **status == Status::Finished).count();
        let failed = statuses.iter().filter(|status| matches!(status, Status::Failed(_))).count();
        let (runs, mut queue) = (statuses.len(), BTreeMap::new());
        for state in if self.slurm && !self.dry_run { Slurm::queued(study, cache)? } else { Vec::new() } {
            *queue.entry(state.to_lowercase()).or_insert(0) += 1;
        }
        if self.json.json {
            let counts = json!({ "study": study.name, "runs": runs, "finished": finished, "failed": failed, "missing": runs - finished });
            return print_json(&merged([
                counts,
                json!({ "estimated_seconds": estimate.map(|pair| pair.0), "slurm": queue }),
            ]));
        }
        print(format!(
            "{}: {runs} runs; {finished} finished, {} to do ({failed} of those failed before)",
            study.name,
            runs - finished
        ))?;
        queue.iter().try_for_each(|(state, count)| print(format!("On Slurm: {count} {state}")))?;
        estimate.map_or(Ok(()), |(seconds, parallel)| {
            print(format!("About {} on this machine, {parallel} at a time", duration(seconds)))
        })
    }
}

/// The seconds that each run would take from its start; 0 if it is trained.
fn estimates(study: &Study, cache: &Cache) -> Result<Vec<f64>> {
    let mut known = HashMap::new();
    let estimate = |run: &lego_interp::study::StudyRun| {
        if matches!(cache.status(&run.job), Status::Finished | Status::Unmeasured) {
            return Ok(0.0);
        }
        let mut config = run.job.config.clone();
        config.seed = 0;
        let key = json!(config).to_string();
        if !known.contains_key(&key) {
            known.insert(key.clone(), estimate_seconds(&config)?);
        }
        Ok(known[&key])
    };
    study.runs.iter().map(estimate).collect()
}

/// Overall progress, in milliseconds of estimated work.
struct Bar<'a> {
    study: &'a Study,
    bar: ProgressBar,
    work: Vec<(f64, AtomicU64)>,
    ended: AtomicUsize,
}

impl<'a> Bar<'a> {
    fn new(study: &'a Study, seconds: Vec<f64>, parallel: usize) -> Self {
        let (total, trained) =
            (seconds.iter().sum::<f64>(), seconds.iter().filter(|&&seconds| seconds == 0.0).count());
        let left = duration(total / parallel as f64);
        note(format!(
            "{}: {} runs, {trained} already trained; expect about {left}.",
            study.name,
            study.runs.len()
        ));
        let work = seconds.into_iter().map(|seconds| (seconds * 1e3, AtomicU64::new(0))).collect();
        Self { study, bar: progress_bar((total * 1e3) as u64), work, ended: AtomicUsize::new(trained) }
    }
}

impl StudyObserver for Bar<'_> {
    fn progress(&self, run: usize, share: f64) {
        let (whole, counted) = &self.work[run];
        let done = (whole * share) as u64;
        self.bar.inc(done.saturating_sub(counted.fetch_max(done, Relaxed)));
    }

    fn ended(&self, run: usize, failure: Option<&Error>) {
        self.progress(run, 1.0);
        let newly = usize::from(self.work[run].0 > 0.0);
        let count =
            format!("{} of {} runs", self.ended.fetch_add(newly, Relaxed) + newly, self.study.runs.len());
        match failure {
            Some(error) => self.bar.suspend(|| note(format!("Failed: {}: {error}", self.study.runs[run]))),
            None if self.bar.is_hidden() && newly > 0 => note(format!("{count}: {}", self.study.runs[run])),
            None => {}
        }
        self.bar.set_message(count);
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
