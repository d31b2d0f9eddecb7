//! Running a study's jobs as Slurm job arrays, on a file system that all nodes share.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::AtomicBool,
};

use super::{Cache, Job, Status, Study, cache::short_hash, local::run_one};
use crate::{
    Error, Result,
    error::{index_of, require},
    lego::{engine::EngineInfo, runs::NUMERICS, train::Ending},
    store::{Lock, remove, write_file},
};

const SCRIPT: &str = include_str!("task.sh");
/// A copy of the batch that is in the queue, or has left it and is not yet accounted for.
const SUBMITTED: &str = "submitted.json";
/// Seconds before its time limit at which a task saves and requeues itself.
const WARNING: u32 = 60;

/// What to ask of Slurm. `None` leaves a choice to the cluster.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Slurm {
    /// The partition.
    pub partition: Option<String>,
    /// GPUs for each task, such as `1` or `a100:1`.
    pub gpus: Option<String>,
    /// The time limit of each task, in Slurm's notation.
    pub time: Option<String>,
    /// The most tasks to run at once.
    pub parallel: Option<usize>,
}

/// The jobs of one submission, frozen so that editing the study cannot change what a queued task means.
#[derive(serde::Serialize, serde::Deserialize)]
struct Batch {
    numerics: u32,
    jobs: Vec<Job>,
}

impl Batch {
    fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(Error::io(path))?;
        serde_json::from_str(&text).map_err(|error| Error::file(path, error.to_string()))
    }
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().map_err(|error| {
        Error::Failed(format!(
            "cannot run `{program}` ({error}); use --slurm on a cluster's login node, or leave it out"
        ))
    })?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(Error::Failed(format!(
            "`{program}` failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        ))),
    }
}

/// The most tasks in one array, from the output of `scontrol show config`.
fn array_limit(config: &str) -> Option<usize> {
    let number_after = |key: &str| {
        let rest = config.split_once(key)?.1.trim_start_matches([' ', '=']);
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()
    };
    let limit = number_after("MaxArraySize")?.min(number_after("max_array_tasks").unwrap_or(usize::MAX));
    (limit > 0).then_some(limit)
}

/// The study's own folder in the cache, whose name is also that of its Slurm jobs.
fn workspace(study: &Study, cache: &Cache) -> Result<(String, PathBuf)> {
    let [tables, runs] =
        [&study.folder, cache.folder()].map(|path| std::path::absolute(path).map_err(Error::io(path)));
    let runs = runs?;
    let name = format!("lego-interp-{}", short_hash(&format!("{:?} {runs:?}", tables?)));
    let folder = runs.join("slurm").join(&name);
    Ok((name, folder))
}

impl Slurm {
    /// The state, such as `PENDING` or `RUNNING`, of each of the study's tasks that Slurm still holds.
    pub fn queued(study: &Study, cache: &Cache) -> Result<Vec<String>> {
        let name = workspace(study, cache)?.0;
        let mut command = Command::new("squeue");
        // A user's own filters would hide live tasks, which would then count as failed.
        for (variable, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SQUEUE_"))
        {
            command.env_remove(variable);
        }
        let listed =
            output(command.args(["--noheader", "--all", "--array", "--format=%T", "--name", &name]))?;
        Ok(listed.split_whitespace().map(str::to_owned).collect())
    }

    /// Submits the unfinished runs, unless an earlier submission is still queued, and returns the job ids.
    /// `program` is the `lego-interp` that the nodes run.
    pub fn submit(&self, study: &Study, cache: &Cache, program: &Path) -> Result<Vec<String>> {
        require!(
            std::env::var_os("SBATCH_CLUSTERS").is_none(),
            "squeue does not follow SBATCH_CLUSTERS, so the tasks would be lost from sight; set SLURM_CLUSTERS instead"
        );
        let limit = array_limit(&output(Command::new("scontrol").args(["show", "config"]))?)
            .ok_or_else(|| Error::Failed("this cluster has job arrays turned off (MaxArraySize)".into()))?;
        let (name, folder) = workspace(study, cache)?;
        let _lock = Lock::wait(&folder)?;
        let jobs =
            study.runs.iter().map(|run| run.job.clone()).filter(|job| cache.status(job) != Status::Finished);
        let batch = Batch { numerics: NUMERICS, jobs: jobs.collect() };
        if batch.jobs.is_empty() || !Self::queued(study, cache)?.is_empty() {
            return Ok(Vec::new());
        }
        batch.jobs.iter().try_for_each(|job| cache.forget_failure(job))?;
        let text = serde_json::json!(batch).to_string();
        let (script, list) = (folder.join("task.sh"), folder.join(format!("{}.json", short_hash(&text))));
        write_file(&script, SCRIPT.as_bytes())?;
        write_file(&list, text.as_bytes())?;

        let threads =
            batch.jobs.iter().map(|job| EngineInfo::resolve(&job.config.compute).threads).max().unwrap_or(1);
        let cap = self.parallel.map_or(String::new(), |parallel| format!("%{parallel}"));
        let mut ids: Vec<String> = Vec::new();
        for offset in (0..batch.jobs.len()).step_by(limit) {
            let mut command = Command::new("sbatch");
            command.args([
                "--parsable",
                "--requeue",
                "--open-mode=append",
                "--output=%A_%a.log",
                "--job-name",
                &name,
            ]);
            command.arg(format!("--array=0-{}{cap}", limit.min(batch.jobs.len() - offset) - 1));
            command.args([format!("--cpus-per-task={threads}"), format!("--signal=B:USR1@{WARNING}")]);
            // Each array has a cap of its own, so under a cap they take turns.
            let after = ids.last().filter(|_| self.parallel.is_some()).map(|id| format!("afterany:{id}"));
            for (flag, value) in [
                ("partition", &self.partition),
                ("gpus", &self.gpus),
                ("time", &self.time),
                ("dependency", &after),
            ] {
                command.args(value.iter().map(|value| format!("--{flag}={value}")));
            }
            command.arg("--chdir").arg(&folder).arg(&script).arg(offset.to_string()).arg(program);
            command.args(["study-task", "--runs", "../..", "--batch"]).arg(&list);
            ids.push(output(&mut command)?.trim().split(';').next().unwrap_or_default().to_owned());
        }
        write_file(&folder.join(SUBMITTED), text.as_bytes())?;
        Ok(ids)
    }

    /// Whether a submission has left the queue since this was last asked. If so, any of its runs that ended
    /// without a word, as one does that is cancelled or runs out of memory, is marked as failed.
    pub fn conclude(study: &Study, cache: &Cache) -> Result<bool> {
        let folder = workspace(study, cache)?.1;
        let submitted = folder.join(SUBMITTED);
        if !submitted.exists() || !Self::queued(study, cache)?.is_empty() {
            return Ok(false);
        }
        let reason = format!("its Slurm task ended before the run did; see the logs in {}", folder.display());
        for job in Batch::read(&submitted)?.jobs {
            if matches!(cache.status(&job), Status::Untrained | Status::Unmeasured) {
                cache.record_failure(&job, &reason)?;
            }
        }
        remove(&submitted).map(|()| true)
    }
}

/// What one array task does: the job at an index, from 0, of a submitted batch.
#[doc(hidden)]
pub fn run_task(batch: &Path, index: usize, cache: &Cache, stop: &AtomicBool) -> Result<Ending> {
    let Batch { numerics, jobs } = Batch::read(batch)?;
    if numerics != NUMERICS {
        return Err(Error::file(
            batch,
            "was submitted by a version that computes otherwise; submit the study again",
        ));
    }
    run_one(&jobs[index_of("task", index.saturating_add(1), jobs.len())?], cache, stop)
}

#[test]
fn the_array_limit_is_the_lower_of_slurms_two() {
    assert_eq!(array_limit("MaxArraySize            = 1001\nMaxDBDMsgs = 0"), Some(1001));
    assert_eq!(
        array_limit("MaxArraySize = 1001\nSchedulerParameters = defer,max_array_tasks=50,x"),
        Some(50)
    );
    assert_eq!(array_limit("MaxArraySize = 0"), None);
}
