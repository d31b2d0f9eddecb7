//! `diff` on snapshots of LEGO runs.

use lego_interp::{
    inspect::Subject,
    model::{Encoder, Mode, NoHook},
    store::Pick,
};
use serde_json::Value;

use crate::support::{Scratch, TINY, assert_near, shipped};

fn mean(estimate: &Value) -> f64 {
    estimate["mean"].as_f64().unwrap()
}

#[test]
fn recovery_is_that_of_swapping_the_flat_weights() {
    let (scratch, run) = (Scratch::new(), shipped("run7"));
    let found = scratch.json("diff run7@after-1 run7@5000 --inputs 32");
    let [before, after] =
        [1, 2].map(|experience| Subject::new(&run, Pick::After(experience), Some("1")).unwrap());
    let batch = before.test_inputs(32).batches(run.config()).unwrap().next().unwrap().unwrap();
    let part_of = |parameter: &str| match parameter.split('.').collect::<Vec<_>>()[..] {
        ["embedding", ..] => "embedding",
        ["head", ..] => "head",
        [_, "up" | "down" | "output_norm", ..] => "feed_forward",
        _ => "attention",
    };
    let loss = |parts: &[&str]| {
        let mut mixed = after.weights().clone();
        for parameter in
            before.weights().parameters().iter().filter(|own| parts.contains(&part_of(&own.name)))
        {
            let range = parameter.range.clone();
            mixed.values_mut()[range.clone()].copy_from_slice(&before.weights().values()[range]);
        }
        let encoder = Encoder::new(&mixed, tch::Device::Cpu).unwrap();
        let logits = encoder.forward(&encoder.input(&batch).unwrap(), Mode::Eval, &mut NoHook).unwrap();
        let labels = tch::Tensor::from_slice(batch.labels.as_slice().unwrap()).view([32, -1]);
        logits
            .narrow(1, 0, 4)
            .flatten(0, 1)
            .cross_entropy_for_logits(&labels.narrow(1, 0, 4).flatten(0, 1))
            .double_value(&[])
    };
    let parts = ["embedding", "attention", "feed_forward", "head"];
    let (first, last) = (loss(&parts), loss(&[]));
    assert_near(mean(&found["lost"]), last - first, 1e-4);
    for part in parts {
        let row = found["results"].as_array().unwrap().iter().find(|row| row["part"] == part).unwrap();
        assert_near(row["recovery"].as_f64().unwrap(), (last - loss(&[part])) / (last - first), 1e-4);
    }
    let repair = &found["repair"]["results"][0];
    assert!(repair["restored"] == "L0MLP" && mean(&repair["recovery"]) > 0.9 && mean(&repair["cost"]) > 1.0);
}

#[test]
fn run7_is_repaired_by_the_interpolation_that_keeps_both_tasks() {
    let found = Scratch::new().json("diff run7@after-1 run7@after-2 --inputs 64");
    let (hidden, repair) = (&found["answers_after"], &found["repair"]);
    assert!(mean(&hidden["accuracy"]) < 0.05 && mean(&hidden["restricted_accuracy"]) > 0.95);
    let [parts, best] = [0, repair["best"].as_u64().unwrap() as usize].map(|index| &repair["results"][index]);
    // The parts regain more of the loss, and give up the whole of the new task.
    assert!(mean(&parts["recovery"]) > mean(&best["recovery"]) && mean(&parts["new_accuracy"]) < 0.1);
    assert!(repair["judged_by"] == "accuracy" && best["method"] == "interpolation", "{repair}");
    assert!(mean(&best["accuracy"]) + mean(&best["new_accuracy"]) > 1.4, "{best}");
    let shared = repair["results"].as_array().unwrap().last().unwrap();
    assert!(shared["method"] == "bias" && mean(&shared["accuracy"]) > 0.3, "{shared}");
}

#[test]
fn restricted_accuracy_is_logged_and_is_chance_without_the_skill() {
    let scratch = Scratch::new();
    let restricted = |flags: &str| {
        scratch.json(&format!("eval --on 1 {flags}"))["restricted_accuracy"][3].as_f64().unwrap()
    };
    assert!(restricted("--ckpt run7 --after 2 --inputs 500") > 0.98);
    assert_near(restricted("--ckpt run7 --step 0 --inputs 500"), 0.5, 0.07);
    let log = scratch.train("small", TINY).accuracy().unwrap();
    let rows = log.rows().with("tested_on", 1).unwrap().with("position", 4).unwrap();
    let logged = rows.numbers("restricted_accuracy").unwrap();
    assert_near(logged[logged.len() - 1], restricted("--ckpt small --inputs 20"), 1e-6);
    assert!(logged.iter().sum::<f64>() > rows.numbers("accuracy").unwrap().iter().sum::<f64>());
}

#[test]
fn a_circuit_is_followed_through_a_run() {
    let scratch = Scratch::new();
    let found =
        scratch.json("circuit --ckpt run7 --after 1 --by clause --edges 150 --inputs 64 --save first.json");
    let row = scratch.json("diff run7 --inputs 32 --circuit first.json");
    let [start, learned, .., last] = &row["results"].as_array().unwrap()[..] else { panic!("{row}") };
    assert_eq!((&start["faithfulness"], &learned["checkpoint"]), (&Value::Null, &"run7@after-1".into()));
    assert_near(mean(&learned["faithfulness"]), found["faithfulness"].as_f64().unwrap(), 1e-5);
    assert_near(start["heads"][0]["previous_clause_mass"].as_f64().unwrap(), 1.0 / 6.0, 0.01);
    assert!(start["weight_change"] == 0.0 && mean(&learned["value"]) < 0.01 && mean(&last["value"]) > 5.0);
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let scratch = Scratch::new();
    scratch.train("small", TINY);
    scratch.train("spelled", &format!("{TINY} task.encoding=tokens"));
    let requests = [
        ("run7@after-1", "give a later one"),
        ("run7@after-9 run7", "after-3"),
        ("run7 small", "depth, 6 against 4"),
        ("small spelled", "encoding"),
        ("run7@start run7 --restore L1MLP", "L0MLP"),
        ("run7 --quick", "give just two"),
        ("run7 --head L6H0", "L5H0"),
        ("hf:a/b hf:a/c", "--text-file"),
    ];
    for (arguments, words) in requests {
        scratch.fails(&format!("diff {arguments} --inputs 4"), 2, &[words]);
    }
}
