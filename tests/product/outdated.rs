//! No stored result outlives the weights that it was made from.

use lego_interp::{
    inspect::{Logs, Scope, Timeline},
    store::{Pick, Run, read_table, write_weights},
};

use crate::support::{Scratch, TINY, assert_near, copy, root};

/// Zeroes some parameters of a stored snapshot.
fn zero(run: &Run, step: u64, names: &[&str]) {
    let mut weights = run.weights(run.snapshot(Pick::Step(step)).unwrap()).unwrap();
    names.iter().for_each(|name| weights.get_mut(name).unwrap().fill(0.0));
    write_weights(&run.location().join(format!("step-{step}/model.safetensors")), &weights).unwrap();
}

const QUERIES: [&str; 2] = ["block1.query.weight", "block1.query.bias"];

/// A copy of run7, named `broken`, whose last snapshot attends uniformly. Its captures and logs are untouched.
pub fn run7_without_queries(scratch: &Scratch) -> Run {
    copy(&root().join("checkpoints/run7"), &scratch.path("broken"));
    let run = Run::open(scratch.path("broken")).unwrap();
    zero(&run, 7500, &QUERIES);
    run
}

fn cell(scratch: &Scratch, table: &str, place: &[(&str, &str)], column: &str) -> f64 {
    let table = read_table(&scratch.path(table)).unwrap();
    let rows = place.iter().fold(table.rows(), |rows, (column, value)| rows.with(column, value).unwrap());
    rows.first().unwrap().number(column).unwrap()
}

fn warnings(scratch: &Scratch, line: &str) -> String {
    let output = scratch.run(line);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn with_its_queries_zeroed_run7_attends_uniformly_in_every_command() {
    let scratch = Scratch::new();
    let run = run7_without_queries(&scratch);
    let mass = |run: &str| {
        scratch.json(&format!("attn --ckpt {run} --layer 4"))["previous_clause_mass"].as_f64().unwrap()
    };
    assert_near(mass("run7"), 0.515, 5e-4);
    assert_near(mass("broken"), 1.0 / 6.0, 1e-6);

    assert!(scratch.json("analyze --ckpt broken")["warnings"].to_string().contains("weights of after-3"));
    let table = |name: &str, place: &[(&str, &str)], column| {
        cell(&scratch, &format!("analyses/runs/broken/{name}.csv"), place, column)
    };
    let last = [("snapshot", "after-3"), ("tested_on", "3"), ("layer", "4")];
    for (name, column) in
        [("signatures", "previous_clause_mass"), ("profile", "mass"), ("heatmap", "attention")]
    {
        assert_near(table(name, &last, column), 1.0 / 6.0, 1e-5);
    }
    assert_near(
        table("training", &[("epoch", "300"), ("layer", "4")], "previous_clause_mass"),
        1.0 / 6.0,
        1e-5,
    );
    assert!(
        table("training", &[("epoch", "299"), ("layer", "4")], "previous_clause_mass") > 0.5,
        "history stays"
    );
    assert!(table("accuracy", &[("epoch", "300"), ("tested_on", "3"), ("position", "4")], "accuracy") < 0.6);
    let metrics = read_table(&scratch.path("analyses/runs/broken/metrics.csv")).unwrap();
    let reason =
        metrics.rows().with("metric", "task_accuracy").unwrap().first().unwrap().text("undefined_because");
    assert!(reason.unwrap().contains("weights of after-3"));
    assert!(scratch.json("train --out broken --resume")["accuracy_by_set"]["3"][3].as_f64().unwrap() < 0.6);

    let has_capture = |pick| run.capture(run.snapshot(pick).unwrap(), "3").unwrap().is_some();
    assert_eq!([Pick::After(2), Pick::Last].map(has_capture), [true, false]);
    let timeline = Timeline::gather(std::slice::from_ref(&run), &Scope::default()).unwrap().remove(0);
    assert!(timeline.contents().notes.concat().contains("weights of after-3"));
    // 1/6 is 0x2AAA in 16 bits, which base64 writes as this, over and over.
    let shown =
        serde_json::json!(timeline)["sets"][2]["attention"].as_array().unwrap().last().unwrap().clone();
    assert_eq!(shown.as_str().unwrap().replace("qiqqKqoq", ""), "");
}

#[test]
fn a_change_that_leaves_attention_alone_is_noticed_too() {
    let scratch = Scratch::new();
    let run = scratch.train("run", &format!("{TINY} model.init_std=0.5"));
    assert_eq!(scratch.json("analyze --ckpt run")["warnings"], serde_json::json!([]));
    assert_eq!(warnings(&scratch, "figures run"), "");
    assert!(scratch.json("metrics --ckpt run")["task_accuracy"].is_number());
    zero(&run, 12, &["head.weight", "head.bias"]);
    assert!(
        scratch.json("metrics --ckpt run")["undefined"]["task_accuracy"]
            .as_str()
            .unwrap()
            .contains("after-1")
    );
    assert!(warnings(&scratch, "figures run").contains("run `analyze` again"));
    scratch.ok("analyze --ckpt run");
    assert_eq!(warnings(&scratch, "figures run"), "");
}

#[test]
fn a_broken_head_is_noticed_in_a_model_that_is_too_large_to_score_whole() {
    let scratch = Scratch::new();
    let run = scratch.train(
        "run",
        &format!("{TINY} model.layers=1 train.lr=0.01 train.warmup_steps=0 train.epoch_steps=30"),
    );
    let warning = || Logs::within(&run, 0.0).unwrap().warning();
    assert_eq!(warning(), None);
    zero(&run, 90, &["head.weight", "head.bias"]);
    assert!(warning().unwrap().contains("weights of after-1 are"));
}

#[test]
fn weights_that_give_nan_are_noticed() {
    let scratch = Scratch::new();
    let run = scratch.train("run", &format!("{TINY} model.layers=1"));
    let mut weights = run.weights(run.snapshot(Pick::Last).unwrap()).unwrap();
    // Finite, but their products overflow.
    for name in ["block1.up.weight", "block1.down.weight"] {
        weights.get_mut(name).unwrap().iter_mut().for_each(|weight| *weight *= 1e30);
    }
    write_weights(&scratch.path("run/step-36/model.safetensors"), &weights).unwrap();
    assert!(Logs::of(&run).unwrap().warning().unwrap().contains("weights of after-3"));
}

#[test]
fn interference_is_of_the_snapshots_weights_and_not_their_copy() {
    let scratch = Scratch::new();
    copy(&root().join("checkpoints/run7"), &scratch.path("run"));
    let run = Run::open(scratch.path("run")).unwrap();
    zero(&run, 2583, &QUERIES);
    let committed = root().join("analyses/runs/run7/metrics.csv");
    let before = cell(&scratch, committed.to_str().unwrap(), &[("metric", "pairwise_interference")], "value");
    let after = scratch.json("metrics --ckpt run")["pairwise_interference"].as_f64().unwrap();
    assert!((after / before - 1.0).abs() > 0.05, "{before} {after}");
}

#[test]
fn a_study_measures_a_changed_run_again_whichever_release_measured_it() {
    for is_fingerprinted in [false, true] {
        let scratch = Scratch::new();
        copy(&root().join("tests/frozen/1"), &scratch.path(""));
        let study = "analyses/small/study.toml";
        if is_fingerprinted {
            scratch.write(study, scratch.read(study).replace("\"windows\"", "\"signatures\""));
            scratch.ok("study small");
        }
        assert_eq!(scratch.json("study small --status")["finished"], 2);
        let run = Run::open(scratch.path("runs/63ed30d2281bbd32")).unwrap();
        zero(&run, 6, &QUERIES);
        assert_eq!(scratch.json("study small --status")["finished"], 1);
        if is_fingerprinted {
            let before = scratch.read("analyses/small/signatures.csv");
            scratch.ok("study small");
            assert_ne!(scratch.read("analyses/small/signatures.csv"), before);
            let seed = run.config().seed.to_string();
            let value = |column| {
                cell(
                    &scratch,
                    "analyses/small/signatures.csv",
                    &[("seed", &seed), ("snapshot", "after-3")],
                    column,
                )
            };
            assert_near(value("previous_clause_mass"), value("uniform_mass"), 1e-6);
        }
    }
}

#[test]
fn verdicts_from_before_the_interchange_had_a_control_bring_a_warning() {
    let scratch = Scratch::new();
    copy(&root().join("analyses/variants"), &scratch.path("analyses/variants"));
    let table = "analyses/variants/explain.csv";
    scratch.write(table, scratch.read(table).replace("close_call", "other"));
    assert!(warnings(&scratch, "figures variants").contains("lego-interp study variants"));
}
