//! The verdict on a lost skill, in cases whose answer is known.

use lego_interp::{
    model::Weights,
    store::{Pick, read_table, write_weights},
};
use serde_json::Value;

use crate::support::{Scratch, assert_near, copy, root, shipped};

fn test<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["evidence"]["tests"].as_array().unwrap().iter().find(|row| row["test"] == name).unwrap()
}

/// What each of the five tests finds, with a dash for one that does not count.
fn findings(report: &Value) -> String {
    let rows = report["evidence"]["tests"].as_array().unwrap();
    assert!(
        rows.iter().all(|row| row["finds"].is_null() == row["undefined_because"].is_string()),
        "{rows:?}"
    );
    Vec::from_iter(rows.iter().map(|row| row["finds"].as_str().unwrap_or("-"))).join(" ")
}

fn mean(estimate: &Value) -> f64 {
    estimate["mean"].as_f64().unwrap()
}

fn of_run7(pick: Pick) -> Weights {
    let run = shipped("run7");
    run.weights(run.snapshot(pick).unwrap()).unwrap()
}

/// The report on a copy of `run7` that has these weights after its second experience.
fn planted(later: &Weights, flags: &str) -> Value {
    let scratch = Scratch::new();
    copy(&root().join("checkpoints/run7"), &scratch.path("planted"));
    write_weights(&scratch.path("planted/step-5000/model.safetensors"), later).unwrap();
    scratch.json(&format!("forgetting --ckpt planted --inputs 96 {flags}"))
}

fn with_head_bias(class: usize, bias: f32) -> Weights {
    let mut weights = of_run7(Pick::After(1));
    weights.get_mut("head.bias").unwrap()[class] += bias;
    weights
}

#[test]
fn run7_has_only_hidden_its_first_task() {
    let report = Scratch::new().json("forgetting --ckpt run7 --inputs 500 --skip relearning");
    assert_eq!(report["verdict"], "hidden");
    assert_near(mean(&report["evidence"]["later_accuracy"]), 0.002, 1e-9);
    assert_near(report["restricted_accuracy"].as_f64().unwrap(), 0.996, 1e-9);
    assert_eq!(findings(&report), "most most - - -");
    let [what, place] = [0, 1].map(|sentence| report["evidence"]["summary"][sentence].as_str().unwrap());
    assert!(what.contains("1.000 to 0.002") && what.contains("old answers gives 0.996"), "{what}");
    assert!(place.contains("sits in L0MLP") && place.contains("still faithful"), "{place}");
    assert!(mean(&test(&report, "circuit")["control"]) < mean(&test(&report, "circuit")["later"]));
}

#[test]
fn a_bias_on_the_head_hides_a_skill() {
    let old_classes = shipped("run7").config().answer_classes("1").unwrap();
    let other_class = (0..).find(|class| !old_classes.contains(class)).unwrap();
    // The restricted choice cannot undo a bias toward one of its own classes.
    for (class, expected) in [(other_class, "most most most - -"), (old_classes[0], "nothing most most - -")]
    {
        let report = planted(&with_head_bias(class as usize, 100.0), "--skip circuit,relearning");
        assert_eq!([report["verdict"].as_str().unwrap(), &findings(&report)], ["hidden", expected]);
        assert_eq!(report["evidence"]["put_back"]["parts"], serde_json::json!(["head"]));
    }
}

#[test]
fn relearning_finds_a_skill_that_the_restricted_choice_misses() {
    // A head of zeros ties every class, and a few steps fit a new one to the intact layers.
    let mut later = of_run7(Pick::After(1));
    ["head.weight", "head.bias"].into_iter().for_each(|name| later.get_mut(name).unwrap().fill(0.0));
    let report = planted(&later, "--skip probe,weights,circuit");
    assert_eq!([report["verdict"].as_str().unwrap(), &findings(&report)], ["hidden", "nothing - - - most"]);
    let curve = report["evidence"]["relearning"].as_array().unwrap();
    assert!(mean(&curve[0]["later"]) < 0.7 && curve.iter().all(|point| mean(&point["control"]) < 0.75));
}

#[test]
fn the_random_start_is_erased_and_the_model_itself_is_kept() {
    let erased = planted(&of_run7(Pick::Step(0)), "");
    assert_eq!(
        [erased["verdict"].as_str().unwrap(), &findings(&erased)],
        ["erased", "nothing nothing - - nothing"]
    );
    assert_eq!(erased["evidence"]["control"], "planted@start");
    let kept = planted(&of_run7(Pick::After(1)), "");
    assert_eq!([kept["verdict"].as_str().unwrap(), &findings(&kept)], ["kept", "- - - - -"]);
    assert_eq!(kept["restricted_accuracy"], 1.0);
}

#[test]
fn a_skill_that_was_never_there_gets_no_verdict_and_a_control_that_has_it_is_replaced() {
    let scratch = Scratch::new();
    let unknown = scratch.json("diff run7@start run7@after-2 --inputs 32 --quick");
    assert!(unknown["verdict"].is_null());
    assert!(unknown["evidence"]["undefined_because"].as_str().unwrap().contains("commonest answer"));
    let text = scratch.ok("diff run7@after-1 run7@after-2 --inputs 32 --quick --control run7@after-1");
    assert!(text.contains("Verdict: hidden") && text.contains("run7@after-1 knows the skill too"), "{text}");
    scratch.fails("forgetting --ckpt run7 --skip probes", 2, &["probe"]);
    scratch.fails("diff run7 --skip probe", 2, &["--skip", "two models"]);
}

const SMALL: &str = "model.layers = 1\nmodel.heads = 2\nmodel.width = 32\ntrain.lr = 1e-2\ntrain.batch = 64\n\
    train.warmup_steps = 5\nrecord.capture = false\nrecord.inputs = 4\nrecord.every = 0\nrecord.evaluate_every = 1000\n";

/// A config in which each experience is a file of these rows, and is tested on them.
fn write_config(scratch: &Scratch, epochs: usize, experiences: [(&str, String); 2]) {
    let mut config = format!("{SMALL}train.epochs = {epochs}\n");
    for (name, rows) in experiences {
        scratch.write(&format!("{name}.jsonl"), rows);
        config += &format!(
            "[[experience]]\nname = \"{name}\"\ntrain = \"{name}.jsonl\"\ntest = \"{name}.jsonl\"\n"
        );
    }
    scratch.write("config.toml", config);
}

fn row(prompt: &str, answer: &str) -> String {
    format!("{}\n", serde_json::json!({ "prompt": prompt, "answer": format!(" {answer}") }))
}

#[test]
fn facts_of_any_two_models_are_judged_and_a_study_gathers_the_same_verdict() {
    let scratch = Scratch::new();
    // The second experience asks the same questions, but wants answers of its own.
    let facts = |kind: &str| {
        let fact = |person: usize| {
            row(&format!("f{} l{} in", person / 8, person % 8), &format!("{kind}{}", person.pow(3) % 67 % 4))
        };
        (0..64).map(fact).collect()
    };
    write_config(&scratch, 120, [("old", facts("city")), ("new", facts("job"))]);
    scratch
        .write("s/study.toml", "seeds = [1]\nbase = \"../config.toml\"\ntables = [\"forgetting_quick\"]\n");
    scratch.ok("study s");
    let runs = read_table(&scratch.path("s/runs.csv")).unwrap();
    let run = format!("runs/{}", runs.rows().first().unwrap().text("id").unwrap());
    let report =
        scratch.json(&format!("forgetting --ckpt {run} --skip weights,circuit,relearning --threads 1"));
    let table = read_table(&scratch.path("s/forgetting_quick.csv")).unwrap();
    assert_eq!(table.rows().distinct("verdict").unwrap(), [report["verdict"].as_str().unwrap()]);
    let probe = table.rows().with("test", "probe").unwrap().numbers("later").unwrap();
    assert_near(probe[0], mean(&test(&report, "probe")["later"]), 1e-5);
    assert_eq!(scratch.json("figures s")["files"].as_array().unwrap().len(), 1);

    // As plain folders, the snapshots know of no run, and so of no start.
    for (name, step) in [("start", 0), ("taught", 120)] {
        copy(&scratch.path(&format!("{run}/step-{step}")), &scratch.path(name));
    }
    let erased = scratch.json("diff taught start --text-file old.jsonl --threads 1");
    assert_eq!(
        [erased["verdict"].as_str().unwrap(), &findings(&erased)],
        ["erased", "nothing nothing - - nothing"]
    );
    assert!(erased["evidence"]["control"].as_str().unwrap().contains("shuffled"));
    assert_eq!(scratch.json("diff taught taught --text-file old.jsonl --threads 1")["verdict"], "kept");
}

#[test]
fn a_rule_that_any_model_learns_afresh_is_no_sign_of_memory() {
    let scratch = Scratch::new();
    let rule = |kind: &str| {
        let example =
            |index: usize| row(&format!("n{} w{}", index / 4, index % 4), &format!("{kind}{}", index % 4));
        (0..64).map(example).collect()
    };
    write_config(&scratch, 30, [("old", rule("a")), ("new", rule("b"))]);
    scratch.ok("train --config config.toml --out rule");
    scratch.ok("train --config config.toml --seed 2 --set train.epochs=1 --out other");
    let report = scratch.json("diff rule@after-1 other@start --threads 1 --skip circuit");
    let probe = test(&report, "probe");
    assert!(mean(&probe["later"]) > 0.95 && probe["undefined_because"].as_str().unwrap().contains("control"));
    assert_eq!(report["verdict"], "erased", "{}", report["evidence"]);
}
