//! A study on a real, private Slurm cluster on loopback.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use crate::{
    study::definition,
    support::{Scratch, assert_same_files, copy, files, wait_until},
    text_study::write_data_and_starts,
};

struct Cluster {
    folder: tempfile::TempDir,
    daemons: Vec<Child>,
}

fn stdout(command: &mut Command) -> String {
    String::from_utf8(command.stderr(Stdio::null()).output().unwrap().stdout).unwrap().trim().to_owned()
}

impl Cluster {
    fn start() -> Self {
        let mut cluster = Self { folder: tempfile::tempdir().unwrap(), daemons: Vec::new() };
        let home = cluster.folder.path().display().to_string();
        fs::set_permissions(&home, fs::Permissions::from_mode(0o755)).unwrap();
        let [user, host] = [["id", "-un"], ["hostname", "-s"]]
            .map(|[program, flag]| stdout(Command::new(program).arg(flag)));
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller, node] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let settings = format!(
            "ClusterName=test SlurmctldHost={host}(127.0.0.1) SlurmctldPort={controller} SlurmdPort={node} SlurmUser={user} \
             SlurmdUser={user} AuthInfo=socket={home}/munge.socket,cred_expire=5 StateSaveLocation={home}/state \
             SlurmdSpoolDir={home}/spool SlurmctldPidFile={home}/controller.pid SlurmdPidFile={home}/node.pid \
             SlurmctldLogFile={home}/controller.log SlurmdLogFile={home}/node.log ProctrackType=proctrack/linuxproc \
             TaskPlugin=task/none JobAcctGatherType=jobacct_gather/none MpiDefault=none SlurmdParameters=config_overrides \
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny SelectType=select/cons_tres SelectTypeParameters=CR_CPU \
             SchedulerParameters=sched_interval=1,batch_sched_delay=0 MaxArraySize=3 ReturnToService=2"
        );
        let nodes = format!(
            "NodeName={host} NodeAddr=127.0.0.1 CPUs=4\nPartitionName=idle Nodes=ALL Default=YES State=DOWN\nPartitionName=work Nodes=ALL"
        );
        fs::write(cluster.config(), format!("{}\n{nodes}\n", settings.replace(' ', "\n"))).unwrap();
        assert!(
            cluster
                .command(&format!("mungekey --create --keyfile={home}/munge.key"))
                .status()
                .expect("munge is installed")
                .success()
        );
        let munge = ["socket", "key-file", "pid-file", "log-file", "seed-file"]
            .map(|flag| format!("--{flag}={home}/munge.{}", flag.trim_end_matches("-file")));
        for daemon in [
            format!("munged --foreground --force {}", munge.join(" ")),
            "slurmctld -D".into(),
            "slurmd -D".into(),
        ] {
            cluster.daemons.push(
                cluster
                    .command(&daemon)
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()
                    .expect("Slurm is installed"),
            );
            wait_until(|| cluster.folder.path().join("munge.socket").exists());
        }
        wait_until(|| cluster.ask("sinfo --noheader --partition=work --format=%T") == "idle");
        cluster
    }

    fn config(&self) -> PathBuf {
        self.folder.path().join("slurm.conf")
    }

    fn inside(&self, mut command: Command) -> Command {
        command
            .env("SLURM_CONF", self.config())
            .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        command
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(line.split(' ').next().unwrap());
        command.args(line.split(' ').skip(1));
        self.inside(command)
    }

    fn ask(&self, line: &str) -> String {
        stdout(&mut self.command(line))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.ask("scancel --partition=work");
        for daemon in self.daemons.iter_mut().rev() {
            drop(daemon.kill().and_then(|()| daemon.wait()));
        }
    }
}

#[test]
#[ignore = "needs Slurm and munge: make test-slurm"]
fn slurm_gives_a_local_runs_results_through_preemption_and_time_outs() {
    let (cluster, local, remote) = (Cluster::start(), Scratch::new(), Scratch::new());
    for scratch in [&local, &remote] {
        scratch.write(
            "grid/study.toml",
            definition("[1, 2, 3, 4]", "train.epochs = 10\ntrain.epoch_steps = 600", ""),
        );
    }
    let study = |more: &str| {
        let line = format!("study grid --slurm --partition work --time 10 --jobs 2 --json {more}");
        let output = cluster.inside(remote.command(&line)).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(study("").matches("Submitted").count(), 2, "four runs in arrays of at most three");
    assert_eq!(study(""), "", "nothing is submitted twice");
    assert!(cluster.ask("squeue --noheader --format=%P,%l").lines().all(|line| line == "work,10:00"));
    assert!(cluster.ask("squeue --noheader --format=%i").contains("%2"));

    let training = || {
        remote
            .path("runs")
            .read_dir()
            .unwrap()
            .filter(|run| run.as_ref().unwrap().path().join("step-0").exists())
            .count()
    };
    wait_until(|| training() == 2);
    let running = cluster.ask("squeue --noheader --array --states=RUNNING --format=%i");
    let [preempted, out_of_time] = running.lines().collect::<Vec<_>>()[..] else {
        panic!("two tasks should be running: {running}")
    };
    cluster.ask(&format!("scontrol requeue {preempted}"));
    cluster.ask(&format!("scancel --batch --signal=USR1 {out_of_time}"));
    study("--wait");

    local.ok("study grid");
    let logs = files(&remote.path("runs/slurm"))
        .into_values()
        .map(|log| String::from_utf8(log).unwrap())
        .collect::<String>();
    assert_eq!(logs.matches("stopped and saved").count(), 2, "{logs}");
    fs::remove_dir_all(remote.path("runs/slurm")).unwrap();
    assert_same_files(&local.path(""), &remote.path(""));

    // A task that is cancelled leaves no word of its own.
    remote.write("grid/study.toml", definition("[5]", "", ""));
    let submit = || cluster.inside(remote.command("study grid --slurm --partition idle")).output().unwrap();
    assert!(submit().status.success());
    cluster.ask("scancel --partition=idle");
    wait_until(|| cluster.ask("squeue --noheader").is_empty());
    let output = submit();
    assert!(
        !output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("task ended before the run did")
    );
}

#[test]
#[ignore = "needs Slurm and munge: make test-slurm"]
fn slurm_finds_a_text_studys_data_and_its_start_from_the_hub_without_a_network() {
    let (cluster, scratch) = (Cluster::start(), Scratch::new());
    write_data_and_starts(&scratch, "grid");
    let (repository, commit) = ("hub/models--lab--tiny", "0".repeat(40));
    scratch.write(&format!("{repository}/refs/main"), &commit);
    copy(&scratch.path("grid/start1/step-0"), &scratch.path(&format!("{repository}/snapshots/{commit}")));
    scratch.write(
        "grid/study.toml",
        "seeds = [1]\nbase = \"tune.toml\"\n[axes]\ninit = [\"hf:lab/tiny\", \"start2\"]\n",
    );
    // This hub counts requests. It says which files the model lacks, and hangs up on the others, so the cache is used.
    let (hub, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let (endpoint, counter) = (format!("http://{}", hub.local_addr().unwrap()), requests.clone());
    let model = scratch.path("grid/start1/step-0");
    std::thread::spawn(move || {
        for mut stream in hub.incoming().flatten() {
            counter.fetch_add(1, SeqCst);
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let file = request[0].split(' ').nth(1).and_then(|path| path.rsplit('/').next()).unwrap();
            if !model.join(file).exists() {
                let headers = format!("X-Error-Code: EntryNotFound\r\nX-Repo-Commit: {commit}");
                let reply = format!("HTTP/1.1 404 Not Found\r\n{headers}\r\nContent-Length: 0\r\n");
                write!(stream, "{reply}Connection: close\r\n\r\n").unwrap();
            }
        }
    });
    let study = |more: &str| {
        let mut command = cluster.inside(scratch.command(&format!("study grid {more}")));
        command
            .env("HF_HUB_CACHE", scratch.path("hub"))
            .env("HF_ENDPOINT", &endpoint)
            .env("NO_PROXY", "127.0.0.1");
        let output =
            command.env_remove("HF_HUB_OFFLINE").env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    study("--slurm --partition idle");
    assert!(requests.swap(0, SeqCst) > 0);
    cluster.ask("scontrol update PartitionName=idle State=UP");
    wait_until(|| cluster.ask("squeue --noheader").is_empty());
    assert_eq!(requests.load(SeqCst), 0, "a task asked the hub");
    study("--slurm");
    let tables = || ["runs", "accuracy", "signatures"].map(|name| scratch.read(&format!("grid/{name}.csv")));
    let from_slurm = tables();
    let mut here = scratch.command("study grid --runs local");
    assert!(
        here.env("HF_HUB_CACHE", scratch.path("hub"))
            .env("HF_HUB_OFFLINE", "1")
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(tables(), from_slurm);
}

/// Stands before the real `sbatch`, and refuses as a cluster with `MaxSubmitJobs` does. Slurm itself enforces
/// that limit only with an accounting database.
const LIMITED_SBATCH: &str = r#"#!/bin/sh
last=$(echo "$*" | sed 's/.*--array=0-\([0-9]*\).*/\1/')
if [ $(($(squeue --noheader --array | wc -l) + last + 1)) -gt "$LIMIT" ]; then
    echo "sbatch: error: AssocMaxSubmitJobLimit" >&2
    echo "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy" >&2
    exit 1
fi
echo $((last + 1)) >>sizes
PATH=${PATH#*:} exec sbatch "$@"
"#;

#[test]
#[ignore = "needs Slurm and munge: make test-slurm"]
fn slurm_takes_a_study_in_parts_under_a_limit_on_submitted_jobs() {
    let (cluster, scratch) = (Cluster::start(), Scratch::new());
    scratch.write("grid/study.toml", definition("[1, 2, 3, 4, 5]", "train.epochs = 1", ""));
    scratch.write("bin/sbatch", LIMITED_SBATCH);
    fs::set_permissions(scratch.path("bin/sbatch"), fs::Permissions::from_mode(0o755)).unwrap();
    let study = |limit: &str, more: &str| {
        let mut command = cluster.inside(scratch.command(&format!("study grid --slurm --json {more}")));
        let path = format!("{}:{}", scratch.path("bin").display(), std::env::var("PATH").unwrap());
        let output = command.env("PATH", path).env("LIMIT", limit).output().unwrap();
        let report = serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap_or_default();
        (output.status.success(), report, String::from_utf8(output.stderr).unwrap())
    };
    let (succeeded, _, message) = study("0", "");
    assert!(!succeeded && message.contains("AssocMaxSubmitJobLimit") && message.contains("Not even one"));
    // The default partition starts nothing, so the queue stays as it is.
    for (limit, pending, held_back) in [("2", 2, 3), ("2", 2, 3), ("3", 3, 2)] {
        let (_, report, message) = study(limit, "");
        assert_eq!(
            report["slurm"],
            serde_json::json!({ "pending": pending, "held_back": held_back }),
            "{message}"
        );
        assert!(message.contains(&format!("{held_back} runs are held back")));
    }
    cluster.ask("scontrol update PartitionName=idle State=UP");
    let (succeeded, _, message) = study("3", "--wait");
    assert!(succeeded, "{message}");
    assert_eq!(scratch.json("study grid --status")["finished"], 5);
    assert_eq!(scratch.read("sizes").lines().map(|size| size.parse::<usize>().unwrap()).sum::<usize>(), 5);
}

#[test]
fn without_a_cluster_the_flag_is_explained() {
    let scratch = Scratch::new();
    scratch.write("grid/study.toml", definition("[1]", "", ""));
    let output = scratch.command("study grid --slurm").env("PATH", scratch.path("")).output().unwrap();
    assert!(
        output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("login node")
    );
}
