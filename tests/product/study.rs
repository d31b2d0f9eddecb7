use std::{
    process::Stdio,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use lego_interp::{
    analysis::Interval,
    jobs::AnyStudy,
    store::read_table,
    study::{Cache, Study, StudyObserver, run_locally},
    train::Training,
};

use crate::support::{Scratch, TINY, assert_near, assert_same_files, files, root, wait_until};

/// A study of tiny runs, with `rest` after its base.
pub fn definition(seeds: &str, base: &str, rest: &str) -> String {
    let base: String = TINY
        .split_whitespace()
        .filter(|setting| !base.contains(setting.split('=').next().unwrap()))
        .chain([base])
        .map(|line| format!("{line}\n"))
        .collect();
    format!(
        "seeds = {seeds}\ntables = [\"metrics\", \"accuracy\", \"curves\", \"cosine\"]\n[base]\n{base}{rest}"
    )
}

const BOTH: &str = "[axes]\nmodel.arch = [\"albert\", \"Bert\"]\n";

#[test]
fn a_study_gathers_tidy_tables_of_the_runs_that_train_would_make() {
    let scratch = Scratch::new();
    scratch.write("analyses/grid/study.toml", definition("[1, 2, 3]", "", BOTH));
    assert_eq!(scratch.json("study grid --dry-run")["missing"], 6);
    assert!(!scratch.path("runs").exists());
    scratch.ok("study grid");
    let table = |name: &str| read_table(&scratch.path(&format!("analyses/grid/{name}.csv"))).unwrap();
    let runs = table("runs");
    let id = runs
        .rows()
        .with("arch", "bert")
        .unwrap()
        .with("seed", 2)
        .unwrap()
        .first()
        .unwrap()
        .text("id")
        .unwrap();
    scratch.train("alone", &format!("{TINY} model.arch=bert seed=2"));
    assert_same_files(&scratch.path("alone"), &scratch.path(&format!("runs/{id}")));

    let cell = |name: &str, column: &str| {
        let (table, place) =
            (table(name), [("arch", "bert"), ("epoch", "9"), ("tested_on", "3"), ("position", "2")]);
        place
            .into_iter()
            .fold(table.rows(), |rows, (key, value)| rows.with(key, value).unwrap())
            .numbers(column)
            .unwrap()
    };
    assert_eq!(cell("curves", "seeds"), [3.0]);
    assert_near(
        cell("curves", "high")[0],
        Interval::student(&cell("accuracy", "accuracy")).unwrap().high.unwrap(),
        1e-5,
    );
}

#[test]
fn runs_are_shared_until_a_setting_changes() {
    let scratch = Scratch::new();
    scratch.write("first/study.toml", definition("[1, 2]", "", BOTH));
    scratch.ok("study first");
    let finished = |text: String| {
        scratch.write("second/study.toml", text);
        scratch.json("study second/study.toml --status")["finished"].clone()
    };
    assert_eq!(
        finished(definition(
            "[2, 3]",
            "",
            "[conditions]\nplain = { train.lr = [3e-4, 3e-4] }\nfast = { train.lr = 1e-3 }\n"
        )),
        1
    );
    assert_eq!(finished(definition("[1, 2]", "train.clip = 2", BOTH)), 0);
    let stamps = || {
        files(&scratch.path("runs"))
            .keys()
            .map(|name| scratch.path("runs").join(name).metadata().unwrap().modified().unwrap())
            .collect::<Vec<_>>()
    };
    let before = stamps();
    scratch.ok("study first");
    assert_eq!(stamps(), before);
}

#[test]
fn a_failed_run_is_reported_and_the_rest_go_on() {
    let scratch = Scratch::new();
    scratch.write(
        "grid/study.toml",
        definition("[1]", "train.optimizer = \"sgd\"\ntrain.clip = 0", "[axes]\ntrain.lr = [1e30, 0.01]\n"),
    );
    scratch.fails("study grid", 1, &["1 of 2 runs failed", "diverged"]);
    let runs = read_table(&scratch.path("grid/runs.csv")).unwrap();
    assert_eq!(runs.rows().distinct("status").unwrap(), ["failed", "finished"]);
    assert_eq!(
        read_table(&scratch.path("grid/metrics.csv")).unwrap().rows().distinct("lr").unwrap(),
        ["0.01"]
    );
}

#[test]
fn a_study_loses_neither_a_users_file_nor_its_own_good_tables() {
    let scratch = Scratch::new();
    scratch.write("analyses/grid/study.toml", definition("[1]", "", ""));
    scratch.write("analyses/grid/other.toml", definition("[2]", "", ""));
    ["profile", "metrics"]
        .into_iter()
        .for_each(|name| scratch.write(&format!("analyses/grid/{name}.csv"), "mine"));
    scratch.fails("study grid", 1, &["metrics.csv", "move it away"]);
    std::fs::remove_file(scratch.path("analyses/grid/metrics.csv")).unwrap();
    scratch.ok("study grid");
    let good = scratch.read("analyses/grid/metrics.csv");
    assert!(scratch.ok("study analyses/grid/other.toml").contains("other.tables"));
    scratch.fails("study grid --runs analyses/grid/profile.csv", 2, &["profile.csv"]);
    assert!(scratch.run("figures fig1").stderr.is_empty());
    scratch.write(
        "analyses/grid/study.toml",
        definition("[1]", "train.optimizer = \"sgd\"\ntrain.clip = 0\ntrain.lr = 1e30", ""),
    );
    scratch.fails("study grid", 1, &["1 of 1 runs failed"]);
    assert_eq!(
        [scratch.read("analyses/grid/metrics.csv"), scratch.read("analyses/grid/profile.csv")],
        [good, "mine".into()]
    );
    assert!(
        String::from_utf8_lossy(&scratch.run("figures fig1").stderr)
            .contains("tables of grid are from other settings")
    );
}

#[test]
fn a_wrong_grid_is_refused_before_any_run_starts() {
    let scratch = Scratch::new();
    let hundred = format!("{:?}", Vec::from_iter(1..=100));
    for (seeds, axes, words) in [
        ("[1]", "model.layers = []".to_owned(), "model.layers is empty"),
        ("[]", String::new(), "seed is empty"),
        ("[1, 1]", String::new(), "lists 1 twice"),
        ("[1]", "model.arch = [\"bert\", \"BERT\"]".to_owned(), "lists bert twice"),
        ("[1]", "model.heads = [1, 3]".to_owned(), "with heads=3 seed=1: model.heads = 3 does not divide"),
        ("[1]", "model.layer = [1]".to_owned(), "did you mean `model.layers`"),
        ("[1]", "model.layers = 2".to_owned(), "must be a list"),
        (&hundred, format!("model.layers = {hundred}\ntrain.batch = {hundred}"), "past the limit of 100000"),
    ] {
        scratch.write("grid/study.toml", definition(seeds, "", &format!("[axes]\n{axes}")));
        scratch.fails("study grid", 2, &["study.toml", words]);
    }
    assert!(!scratch.path("runs").exists());
}

#[test]
fn two_commands_at_once_and_a_killed_one_give_the_same_tables_and_runs() {
    let (alone, crowded) = (Scratch::new(), Scratch::new());
    for scratch in [&alone, &crowded] {
        scratch.write("grid/study.toml", definition("[1, 2]", "train.epoch_steps = 60", BOTH));
    }
    alone.ok("study grid");
    let start =
        || crowded.command("study grid").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut doomed = start();
    wait_until(|| {
        crowded
            .path("runs")
            .read_dir()
            .is_ok_and(|mut runs| runs.any(|run| run.unwrap().path().join("step-0").exists()))
    });
    doomed.kill().and_then(|()| doomed.wait()).unwrap();
    for output in [start(), start()].map(|child| child.wait_with_output().unwrap()) {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    assert_same_files(&alone.path(""), &crowded.path(""));
}

#[test]
fn the_papers_studies_resolve_at_the_papers_size() {
    let (analyses, paper) = (root().join("analyses"), Some("paper".parse().unwrap()));
    let open = |name: &str| lego_interp::study::Study::open(name.as_ref(), &analyses, paper).unwrap();
    for name in ["minimal", "tokens", "replay", "composition", "optimizers", "deep", "sweep", "two-layers"] {
        let full_size = |config: &lego_interp::config::Config| {
            (config.model.width, config.train.batch, config.train.epochs.values(), config.aids.summary())
                == (768, 500, &[100][..], "none")
        };
        assert!(open(name).runs.iter().all(|run| full_size(&run.job.config)), "{name}");
    }
    assert_eq!(open("sweep").runs.len(), 2 * 5 * 5 * 4);
    assert!(open("sweep").folder.ends_with("sweep/preset-paper"));
}

#[test]
fn every_committed_study_is_built_in_and_has_tables_of_its_own_runs() {
    let (scratch, analyses) = (Scratch::new(), root().join("analyses"));
    assert_eq!(AnyStudy::known_names(&scratch.path("analyses")), AnyStudy::known_names(&analyses));
    // Opening a study of text would download its start.
    for name in Study::known_names(&scratch.path("analyses")) {
        assert!(!Study::named(&name, &analyses, None).unwrap().has_stale_tables(), "{name}");
    }
    assert_eq!(scratch.json("study replay --status")["missing"], 2 * 3 * 20);
    assert!(files(&scratch.path("")).is_empty());
}

#[test]
fn a_precision_on_the_command_line_makes_other_runs_whose_tables_say_so_and_are_not_stale() {
    let scratch = Scratch::new();
    scratch.write("analyses/grid/study.toml", definition("[1]", "", ""));
    scratch.ok("study grid --precision BF16");
    let runs = read_table(&scratch.path("analyses/grid/runs.csv")).unwrap();
    assert_eq!(runs.rows().distinct("precision").unwrap(), ["bf16"]);
    assert_eq!(scratch.json("study grid --status")["missing"], 1);
    assert!(!Study::named("grid", &scratch.path("analyses"), None).unwrap().has_stale_tables());
    scratch.fails("study precision --precision bf16", 2, &["compares precisions"]);
}

#[test]
fn a_preset_may_have_seeds_of_its_own() {
    let scratch = Scratch::new();
    scratch.write("s/study.toml", definition("[1, 2, 3]", "", "[presets.narrow]\nseeds = [4]\n"));
    let missing = |flags: &str| scratch.json(&format!("study s --status {flags}"))["missing"].take();
    assert_eq!([missing(""), missing("--preset narrow")], [3, 1]);
}

#[test]
fn an_axis_is_kept_beside_a_column_of_its_name() {
    let scratch = Scratch::new();
    let text = definition("[1]", "", "[axes]\nmodel.layers = [1, 2]\nmodel.arch = [\"bert\"]\n");
    scratch.write("s/study.toml", text.replace("\"cosine\"", "\"reach\""));
    scratch.ok("study s");
    assert!(scratch.read("s/reach.csv").starts_with("axis_layers,arch,seed,length,layers,"));
}

#[test]
fn runs_that_share_experiences_train_them_once_and_end_as_if_trained_alone() {
    #[derive(Default)]
    struct Steps(AtomicUsize, AtomicBool, usize);
    impl StudyObserver for Steps {
        fn progress(&self, _: usize, _: f64) {
            self.1.fetch_or(self.0.fetch_add(1, Relaxed) + 1 == self.2, Relaxed);
        }
    }
    let scratch = Scratch::new();
    scratch.write(
        "s/study.toml",
        "seeds = [1]\ntables = [\"windows\"]\n[base]\nmodel = { layers = 1, width = 8, dropout = 0.1 }\n\
         task = { test_chains = 8, train_chains = 100 }\ntrain = { epochs = 2, epoch_steps = 5, batch = 8 }\nrecord.inputs = 2\n\
         [conditions]\nplain = {}\nreplay = { train.replay = 0.1 }\nslower = { train.lr = [3e-4, 3e-4, 1e-4] }\n\
         incremental = { task.story = \"incremental\" }\nother = { train.lr = 1e-3 }\n",
    );
    let study = Study::open(&scratch.path("s"), &scratch.path("analyses"), None).unwrap();
    let alone = Cache::new(scratch.path("alone"));
    for run in &study.runs {
        Training::new(&run.job.config, alone.run_folder(&run.job)).run(&mut []).unwrap();
    }
    // Never stopped; stopped within experience 1; and within experience 2, which only `slower` still shares.
    for stop_after in [0, 7, 13] {
        let cache = Cache::new(scratch.path(&format!("stopped-{stop_after}")));
        let steps = Steps(0.into(), false.into(), stop_after);
        run_locally(&study, &cache, 1, &steps.1, &steps);
        run_locally(&study, &cache, 1, &AtomicBool::new(false), &steps);
        assert_eq!(steps.0.into_inner(), 30 + 20 + 10 + 10 + 30);
        study
            .runs
            .iter()
            .for_each(|run| assert_same_files(&alone.run_folder(&run.job), &cache.run_folder(&run.job)));
    }
}
