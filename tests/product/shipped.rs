//! The committed runs against the committed tables, and a fresh run against what is known.

use lego_interp::{
    analysis::Table,
    engine::InstructionSet,
    inspect::Subject,
    store::{Pick, Run, read_table},
    study::analyze,
};

use crate::support::{Scratch, assert_near, files, root, shipped};

const SHIPPED: [&str; 8] = [
    "run7",
    "run8",
    "albert-narrow",
    "bert-narrow",
    "albert-structured",
    "bert-structured",
    "albert-tokens",
    "bert-tokens",
];

fn accuracy(run: &Run, after: usize, set: usize, chains: usize) -> Vec<f64> {
    let subject = Subject::new(run, Pick::After(after), Some(&set.to_string())).unwrap();
    subject.score(&subject.test_inputs(chains)).unwrap().accuracy()
}

pub fn assert_tables_agree(found: &Table, committed: &Table, name: &str) {
    assert_eq!(
        (found.columns(), found.cells().len()),
        (committed.columns(), committed.cells().len()),
        "{name}"
    );
    // The side run behind `relearning` takes other last bits, and so other steps, on another processor.
    for (found, committed) in
        found.cells().iter().zip(committed.cells()).filter(|rows| rows.0[0] != "relearning")
    {
        for (a, b) in found.iter().zip(committed) {
            let near = a
                .parse::<f64>()
                .ok()
                .zip(b.parse::<f64>().ok())
                .is_some_and(|(a, b)| (a - b).abs() < 1e-3 * b.abs().max(0.1));
            assert!(a == b || near, "{name}: {found:?} is not {committed:?}");
        }
    }
}

#[test]
fn the_committed_tables_follow_from_the_weights() {
    let scratch = Scratch::new();
    for name in SHIPPED.into_iter().chain(["looped"]) {
        let written = analyze(&shipped(name), &scratch.path(name)).unwrap();
        assert_eq!(written.len(), if name == "looped" { 8 } else { 9 });
        for path in written {
            let committed = root().join("analyses/runs").join(name).join(path.file_name().unwrap());
            assert_tables_agree(
                &read_table(&path).unwrap(),
                &read_table(&committed).unwrap(),
                &committed.to_string_lossy(),
            );
        }
    }
}

#[test]
fn the_logged_accuracies_follow_from_the_weights_and_show_learning_and_forgetting() {
    for run in SHIPPED.map(shipped) {
        let log = run.accuracy_log().unwrap();
        // `albert-structured` has only just learned experience 2 when that ends.
        let learned = if run.name() == "albert-structured" { 0.97 } else { 0.98 };
        for (after, set) in [(1, 1), (2, 2), (3, 3), (2, 1)] {
            let chains = run.config().task.test_chains;
            let found = accuracy(&run, after, set, chains);
            for (&found, position) in found.iter().zip(1..) {
                assert_near(
                    found,
                    log.at_end(after, &set.to_string(), position).unwrap(),
                    1.05 / chains as f64,
                );
            }
            assert!(
                if after == set { found[3] >= learned } else { found[3] < 0.1 },
                "{} after {after} on {set}",
                run.name()
            );
        }
    }
}

#[test]
fn every_shipped_run_keeps_to_its_baselines() {
    let scratch = Scratch::new();
    for (run, baselines) in [
        ("run7", &["run7-loops"][..]),
        ("run8", &["run8-stops-at-a4", "run8-reads-the-root"]),
        ("albert-narrow", &["albert-narrow"]),
        ("bert-narrow", &["bert-narrow"]),
        ("albert-structured", &["albert-structured"]),
        ("bert-structured", &["bert-structured"]),
        ("albert-tokens", &["albert-tokens"]),
        ("bert-tokens", &["bert-tokens"]),
        ("looped", &["looped"]),
    ] {
        for name in baselines {
            let (run, baseline) =
                (shipped(run).location(), root().join(format!("tests/baselines/{name}.toml")));
            scratch.ok(&format!("check --ckpt `{}` --baseline `{}`", run.display(), baseline.display()));
        }
    }
}

#[test]
fn a_fresh_run_learns_then_forgets_unless_it_replays() {
    let scratch = Scratch::new();
    let short = "model.layers=2 model.width=32 task.length=3 task.train_length=3 task.supervised=2 train.lr=2e-3 \
        train.epochs=[6,6,1] train.epoch_steps=100 task.test_chains=50";
    let (plain, replaying) =
        (scratch.train("plain", short), scratch.train("replaying", &format!("{short} train.replay=0.1")));
    let a2 = |run, after, set| accuracy(run, after, set, 500)[1];
    assert!(a2(&plain, 1, 1) > 0.95 && a2(&plain, 2, 2) > 0.95);
    assert!(a2(&plain, 2, 1) < 0.1);
    assert!(a2(&replaying, 2, 1) > 0.9);
}

#[test]
fn run7s_first_epochs_give_the_same_log_again_on_its_instruction_set() {
    let (scratch, shipped) = (Scratch::new(), root().join("checkpoints/run7"));
    let line =
        format!("train --out again --config `{}/run.toml` --set train.epochs=[2,1]", shipped.display());
    assert!(scratch.command(&line).env("ATEN_CPU_CAPABILITY", "avx2").output().unwrap().status.success());
    let has_avx2 = InstructionSet::available().contains(&InstructionSet::Avx2);
    assert_eq!(scratch.read("again/run.toml").contains("instruction_set = \"avx2\""), has_avx2);
    if has_avx2 {
        let logs = [
            scratch.read("again/accuracy.csv"),
            std::fs::read_to_string(shipped.join("accuracy.csv")).unwrap(),
        ];
        // The header, and two epochs of three test sets and six positions.
        let [again, committed] = logs.each_ref().map(|log| Vec::from_iter(log.lines().take(1 + 2 * 3 * 6)));
        // The committed log has no restricted accuracy, which is the last column.
        let again = Vec::from_iter(again.into_iter().map(|line| line.rsplit_once(',').unwrap().0));
        assert_eq!(again, committed);
    }
}

#[test]
fn the_shipped_runs_stay_small() {
    assert!(files(&root().join("checkpoints")).values().map(Vec::len).sum::<usize>() < 40_000_000);
}
