//! No command replaces or deletes a result unasked, and a study stops when it is told to.

use std::process::{Command, Stdio};

use crate::{
    study::definition,
    support::{Scratch, TINY, copy, files, root, wait_until},
};

const SHORT: &str = "model.layers=1 train.epochs=1 train.epoch_steps=1";

#[test]
fn analyze_keeps_the_tables_of_another_run_of_the_same_name() {
    let scratch = Scratch::new();
    let train = |folder: &str, seed: u64| drop(scratch.train(folder, &format!("{TINY} {SHORT} seed={seed}")));
    train("a/run", 1);
    train("b/run", 2);
    scratch.ok("analyze --ckpt a/run");
    let (source, first) = ("analyses/runs/run/source.txt", files(&scratch.path("analyses")));
    assert_eq!(
        scratch.read(source),
        std::fs::read_to_string(root().join("tests/frozen/source.txt")).unwrap()
    );
    scratch.fails("analyze --ckpt b/run", 1, &["another run", "a/run", "--analyses"]);
    assert_eq!(files(&scratch.path("analyses")), first);
    scratch.ok("analyze --ckpt b/run --analyses other");

    // As the first release left them.
    std::fs::remove_file(scratch.path(source)).unwrap();
    scratch.fails("analyze --ckpt b/run", 1, &["another run"]);
    scratch.ok("analyze --ckpt a/run");

    // A run that was moved, or trained again in its place, is the same run.
    copy(&scratch.path("a"), &scratch.path("moved"));
    scratch.ok("analyze --ckpt moved/run");
    std::fs::remove_dir_all(scratch.path("moved")).unwrap();
    train("moved/run", 2);
    scratch.ok("analyze --ckpt moved/run");
    assert_eq!(scratch.read("analyses/runs/run/accuracy.csv"), scratch.read("other/runs/run/accuracy.csv"));
}

#[test]
fn a_study_clears_killed_writes_from_its_cache_but_not_from_the_users_folder() {
    let scratch = Scratch::new();
    scratch.write("grid/study.toml", definition("[1]", &SHORT.replace(' ', "\n"), ""));
    scratch.ok("study grid");
    let whole = files(&scratch.path("runs"));
    let table = whole.keys().find(|file| file.starts_with("measured-1") && file.ends_with("metrics.csv"));
    let table = scratch.path("runs").join(table.unwrap());
    std::fs::rename(&table, table.with_file_name(".metrics.csv.4MSTau")).unwrap();
    scratch.write("grid/.metrics.csv.backup", "mine");
    scratch.ok("study grid");
    assert_eq!(files(&scratch.path("runs")), whole);
    assert_eq!(scratch.read("grid/.metrics.csv.backup"), "mine");
}

#[test]
fn a_table_that_a_study_no_longer_lists_is_set_aside() {
    let (scratch, whole) = (Scratch::new(), definition("[1]", &SHORT.replace(' ', "\n"), ""));
    for copy in ["grid/cosine.old-1.csv", "grid/cosine.old-2.csv"] {
        scratch.write("grid/study.toml", &whole);
        scratch.ok("study grid");
        scratch.write("grid/cosine.csv", copy);
        scratch.write("grid/study.toml", whole.replace(", \"cosine\"", ""));
        assert!(String::from_utf8(scratch.run("study grid").stderr).unwrap().contains(copy));
        assert!(scratch.read(copy) == copy && !scratch.path("grid/cosine.csv").exists());
    }
    assert_eq!(scratch.read("grid/cosine.old-1.csv"), "grid/cosine.old-1.csv");
}

/// Sends Ctrl-C once the study listens for it and `is_ready`; the work that it is at would never end in a test's time.
fn assert_stops(scratch: &Scratch, line: &str, is_ready: impl Fn() -> bool) {
    let mut child = scratch.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let status = format!("/proc/{}/status", child.id());
    let listens = || {
        let status = std::fs::read_to_string(&status).unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        // SIGTERM's handler is the last to be set.
        u64::from_str_radix(caught.trim(), 16).unwrap() & (1 << 14) != 0
    };
    wait_until(|| listens() && is_ready());
    assert!(
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success()
    );
    wait_until(|| child.try_wait().unwrap().is_some());
    let output = child.wait_with_output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.matches("error: stopped").count() == 1, "{message}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_study_stops_while_it_plans_waits_trains_or_measures() {
    let scratch = Scratch::new();
    let widths = format!("[axes]\nmodel.feed_forward = {:?}", Vec::from_iter(1..=20_000));
    scratch.write("wide/study.toml", definition("[1]", "", &widths));
    assert_stops(&scratch, "study wide --dry-run", || true);

    scratch.write("endless/study.toml", definition("[1]", "train.epoch_steps = 1000000", ""));
    scratch.write("held/.lock", "");
    let lock = std::fs::File::open(scratch.path("held/.lock")).unwrap();
    lock.lock().unwrap();
    let is_waiting = || {
        let inode = std::os::unix::fs::MetadataExt::ino(&lock.metadata().unwrap());
        let locks = std::fs::read_to_string("/proc/locks").unwrap_or_default();
        locks.is_empty()
            || locks.lines().any(|line| line.contains("->") && line.contains(&format!(":{inode} ")))
    };
    assert_stops(&scratch, "study endless --runs held", is_waiting);

    let any_run_has = |runs: &str, file: &str| {
        scratch
            .path(runs)
            .read_dir()
            .is_ok_and(|mut runs| runs.any(|run| run.unwrap().path().join(file).exists()))
    };
    assert_stops(&scratch, "study endless", || any_run_has("runs", "step-0"));
    assert!(any_run_has("runs", "resume/state.safetensors"));

    let slow = definition(
        "[1]",
        "train.epochs = 1\ntrain.epoch_steps = 1\nmodel.width = 64\ntask.story = \"full\"",
        "",
    );
    scratch.write("slow/study.toml", slow.replace("\"cosine\"", "\"reach\""));
    let is_measuring = || any_run_has("measuring/measured-1", "curves.csv");
    assert_stops(&scratch, "study slow --runs measuring", is_measuring);
    assert_eq!(scratch.json("study slow --runs measuring --status")["finished"], 0);
}
