//! Running a study's jobs as Slurm job arrays, on a file system that all nodes share.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use crate::{Cache, Domain, Hardware, Job, Status, Study, cache::short_hash, local::run_one};
use data::{
    Error, Result,
    error::{index_of, require},
    store::{Lock, remove, write_file},
};

const SCRIPT: &str = include_str!("task.sh");
/// The batch of all jobs that are in the queue, or have left it and are not yet accounted for.
const SUBMITTED: &str = "submitted.json";
/// Seconds before its time limit at which a task saves and requeues itself.
const WARNING_SECONDS: u32 = 60;
/// The most CPUs that a task asks for if its config leaves the number of threads open.
const MAX_DEFAULT_CPUS: usize = 8;
/// The longest pause between two looks at the queue; Slurm asks not to be polled often.
const POLL_SECONDS: u64 = 60;

/// What to ask of Slurm. `None` leaves a choice to the cluster.
#[derive(Clone, Debug, Default)]
pub struct Slurm {
    pub partition: Option<String>,
    /// GPUs for each task, such as `1` or `a100:1`.
    pub gpus: Option<String>,
    /// The time limit of each task, in Slurm's notation.
    pub time: Option<String>,
    /// The most tasks to run at once.
    pub parallel: Option<usize>,
    /// Whether to stay until the tasks have ended.
    pub wait: bool,
}

/// The jobs of one submission, frozen so that editing the study cannot change what a queued task means.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(bound = "")]
struct Batch<D: Domain> {
    numerics: u32,
    jobs: Vec<Job<D>>,
    /// How many more of the study's jobs wait for room under the cluster's limit on submitted jobs.
    #[serde(default)]
    held_back: usize,
}

impl<D: Domain> Batch<D> {
    fn of(jobs: Vec<Job<D>>) -> Self {
        Self { numerics: D::NUMERICS, jobs, held_back: 0 }
    }

    /// The jobs that a study's workspace has submitted, if any.
    fn submitted(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(SUBMITTED);
        path.exists().then(|| Self::read(&path)).transpose()
    }

    fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }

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

/// Whether `sbatch` refused for a limit such as `MaxSubmitJobs`, against which every task of an array counts.
fn is_submit_limit(error: &Error) -> bool {
    ["SubmitJob", "job submit limit"].iter().any(|words| error.to_string().contains(words))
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

/// The CPUs that a job's task asks for. A login node may have more cores than any node that runs tasks, and a job on a
/// GPU would leave them idle.
fn cpus<D: Domain>(job: &Job<D>) -> usize {
    match D::hardware(&job.config) {
        Hardware { threads_are_fixed: true, threads, .. } => threads,
        Hardware { uses_gpu: true, .. } => 1,
        Hardware { threads, .. } => threads.min(MAX_DEFAULT_CPUS),
    }
}

/// The study's own folder in the cache, whose name is also that of its Slurm jobs.
fn workspace(study: &Study<impl Domain>, cache: &Cache) -> Result<(String, PathBuf)> {
    let [tables, runs] =
        [&study.folder, cache.folder()].map(|path| std::path::absolute(path).map_err(Error::io(path)));
    let runs = runs?;
    let name = format!("lego-interp-{}", short_hash(&format!("{:?} {runs:?}", tables?)));
    let folder = runs.join("slurm").join(&name);
    Ok((name, folder))
}

impl Slurm {
    /// Submits the unfinished runs, and says whether all of the study's tasks have ended. If `wait` is set, it stays
    /// until they have, or until `stop` is set. `note` is told what was submitted.
    pub fn advance(
        &self,
        study: &Study<impl Domain>,
        cache: &Cache,
        stop: &AtomicBool,
        note: &dyn Fn(String),
    ) -> Result<bool> {
        // The nodes run the same program.
        let program =
            std::env::current_exe().map_err(|source| Error::Io { path: "this program".into(), source })?;
        if Self::conclude(study, cache)? {
            return Ok(true);
        }
        let submit = || {
            let ids = self.submit(study, cache, &program)?;
            ids.iter().for_each(|id| note(format!("Submitted job array {id}.")));
            Self::held_back(study, cache)
        };
        let (began, mut held_back) = (Instant::now(), submit()?);
        if held_back > 0 {
            let next = if self.wait {
                "they follow as it has room"
            } else {
                "run this again, or with --wait, to submit them"
            };
            note(format!("The cluster limits submitted jobs, so {held_back} runs are held back; {next}."));
        }
        while held_back > 0 || !Self::queued(study, cache)?.is_empty() {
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
        Self::conclude(study, cache).map(|_| true)
    }

    /// How many of the study's tasks are in each state, such as `pending`, `running` or `held_back`.
    pub fn states(study: &Study<impl Domain>, cache: &Cache) -> Result<BTreeMap<String, usize>> {
        let mut counts = BTreeMap::new();
        for state in Self::queued(study, cache)? {
            *counts.entry(state.to_lowercase()).or_insert(0) += 1;
        }
        let held_back = Self::held_back(study, cache)?;
        counts.extend((held_back > 0).then(|| ("held_back".to_owned(), held_back)));
        Ok(counts)
    }

    /// The state, such as `PENDING` or `RUNNING`, of each of the study's tasks that Slurm still holds.
    fn queued(study: &Study<impl Domain>, cache: &Cache) -> Result<Vec<String>> {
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
    /// What the cluster's limit on submitted jobs has no room for is [held back](Self::held_back) for a later call.
    fn submit<D: Domain>(&self, study: &Study<D>, cache: &Cache, program: &Path) -> Result<Vec<String>> {
        require!(
            std::env::var_os("SBATCH_CLUSTERS").is_none(),
            "squeue does not follow SBATCH_CLUSTERS, so the tasks would be lost from sight; set SLURM_CLUSTERS instead"
        );
        let limit = array_limit(&output(Command::new("scontrol").args(["show", "config"]))?)
            .ok_or_else(|| Error::Failed("this cluster has job arrays turned off (MaxArraySize)".into()))?;
        let (name, folder) = workspace(study, cache)?;
        let _lock = Lock::wait(&folder)?;
        let is_queued = !Self::queued(study, cache)?.is_empty();
        let mut submitted = match Batch::<D>::submitted(&folder)?.filter(|earlier| earlier.held_back > 0) {
            // Each array has a cap of its own, so under a cap the next part waits for the last.
            Some(earlier) if !is_queued || self.parallel.is_none() => earlier,
            _ if is_queued => return Ok(Vec::new()),
            _ => Batch::of(Vec::new()),
        };
        let sent: HashSet<_> = submitted.jobs.iter().map(Job::id).collect();
        let is_due = |job: &&Job<D>| !sent.contains(&job.id()) && cache.status(job) != Status::Finished;
        let batch = Batch::of(study.runs.iter().map(|run| &run.job).filter(is_due).cloned().collect());
        let record = |submitted: &Batch<D>| write_file(&folder.join(SUBMITTED), submitted.text().as_bytes());
        if batch.jobs.is_empty() {
            let was_waiting = std::mem::take(&mut submitted.held_back) > 0;
            return was_waiting.then(|| record(&submitted)).transpose().map(|_| Vec::new());
        }
        batch.jobs.iter().try_for_each(|job| cache.forget_failure(job))?;
        let text = batch.text();
        let (script, list) = (folder.join("task.sh"), folder.join(format!("{}.json", short_hash(&text))));
        write_file(&script, SCRIPT.as_bytes())?;
        write_file(&list, text.as_bytes())?;

        let (mut ids, mut offset, mut size) = (Vec::<String>::new(), 0, limit);
        while offset < batch.jobs.len() && size > 0 {
            let part = offset..batch.jobs.len().min(offset + size);
            let mut command = self.sbatch(&name, &batch.jobs, part.clone(), ids.last());
            command.envs(D::TASK_VARIABLES.iter().copied());
            command.arg("--chdir").arg(&folder).arg(&script).arg(offset.to_string()).arg(program);
            match output(
                command.args(["study-task", "--domain", D::NAME, "--runs", "../..", "--batch"]).arg(&list),
            ) {
                Ok(id) => {
                    ids.push(id.trim().split(';').next().unwrap_or_default().to_owned());
                    (offset, submitted.held_back) = (part.end, batch.jobs.len() - part.end);
                    submitted.jobs.extend_from_slice(&batch.jobs[part]);
                    record(&submitted)?;
                }
                Err(error) if !is_submit_limit(&error) => return Err(error),
                // The limit, and how much of it is free, cannot be asked for everywhere; so try half as many.
                Err(_) if part.len() > 1 || is_queued || !ids.is_empty() => size = part.len() / 2,
                Err(error) => {
                    return Err(Error::Failed(format!(
                        "{error}\n  Not even one task was accepted; try again when other jobs of yours have ended, or \
                         ask for less"
                    )));
                }
            }
        }
        Ok(ids)
    }

    /// `sbatch` with its options, for an array of some of the jobs.
    fn sbatch(
        &self,
        name: &str,
        jobs: &[Job<impl Domain>],
        part: Range<usize>,
        previous_array: Option<&String>,
    ) -> Command {
        let threads = jobs.iter().map(cpus).max().unwrap_or(1);
        let cap = self.parallel.map_or(String::new(), |parallel| format!("%{parallel}"));
        let mut command = Command::new("sbatch");
        command.args([
            "--parsable",
            "--requeue",
            "--open-mode=append",
            "--output=%A_%a.log",
            "--job-name",
            name,
        ]);
        command.arg(format!("--array=0-{}{cap}", part.len() - 1));
        command.args([format!("--cpus-per-task={threads}"), format!("--signal=B:USR1@{WARNING_SECONDS}")]);
        // Each array has a cap of its own, so under a cap they take turns.
        let after = previous_array.filter(|_| self.parallel.is_some()).map(|id| format!("afterany:{id}"));
        for (flag, value) in [
            ("partition", &self.partition),
            ("gpus", &self.gpus),
            ("time", &self.time),
            ("dependency", &after),
        ] {
            command.args(value.iter().map(|value| format!("--{flag}={value}")));
        }
        command
    }

    /// How many of the study's runs the last [`Slurm::submit`] found no room for.
    fn held_back<D: Domain>(study: &Study<D>, cache: &Cache) -> Result<usize> {
        Ok(Batch::<D>::submitted(&workspace(study, cache)?.1)?.map_or(0, |submitted| submitted.held_back))
    }

    /// Whether a whole submission has left the queue since the last call. If so, each of its runs that ended without
    /// recording a result or a failure, as when it is cancelled or runs out of memory, is marked as failed.
    fn conclude<D: Domain>(study: &Study<D>, cache: &Cache) -> Result<bool> {
        let folder = workspace(study, cache)?.1;
        let Some(submitted) = Batch::<D>::submitted(&folder)? else { return Ok(false) };
        if submitted.held_back > 0 || !Self::queued(study, cache)?.is_empty() {
            return Ok(false);
        }
        let reason = format!("its Slurm task ended before the run did; see the logs in {}", folder.display());
        for job in submitted.jobs {
            if matches!(cache.status(&job), Status::Untrained | Status::Unmeasured) {
                cache.record_failure(&job, &reason)?;
            }
        }
        remove(&folder.join(SUBMITTED)).map(|()| true)
    }
}

/// What one array task does: the job at an index, from 0, of a submitted batch.
pub fn run_task<D: Domain>(batch: &Path, index: usize, cache: &Cache, stop: &AtomicBool) -> Result<()> {
    let Batch { numerics, jobs, .. } = Batch::<D>::read(batch)?;
    if numerics != D::NUMERICS {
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
