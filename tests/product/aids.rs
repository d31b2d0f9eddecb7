//! The structured start and late dropout do what they say, and are named wherever they were used.

use crate::{
    resume::assert_resumes_exactly,
    strategies::weights,
    support::{Scratch, TINY, assert_near, flags},
};

#[test]
fn late_dropout_begins_at_its_very_step() {
    for engine in ["fused", "libtorch"] {
        let scratch = Scratch::new();
        let train =
            |name, settings: &str| scratch.train(name, &format!("{TINY} compute.engine={engine} {settings}"));
        // An experience has 12 steps.
        let late = |steps| format!("model.dropout=0.1 aids.dropout_after_steps={steps}");
        let [never, on_time, early] = [train("never", ""), train("on", &late(12)), train("early", &late(11))];
        let same = |run, after| weights(run, after) == weights(&never, after);
        assert_eq!([same(&on_time, 1), same(&on_time, 2), same(&early, 1)], [true, false, false], "{engine}");
    }
}

#[test]
fn a_structured_run_resumes_exactly_on_either_side_of_its_first_dropout() {
    assert_resumes_exactly(&format!("{TINY} preset=structured aids.dropout_after_steps=7"), &[5, 7, -10, 20]);
}

#[test]
fn the_structured_start_shows_neither_signature_and_is_named() {
    let scratch = Scratch::new();
    scratch.train(
        "run",
        "preset=structured train.epochs=1 train.epoch_steps=1 task.test_chains=50 record.capture=false",
    );
    for layer in 1..=6 {
        let report = scratch.json(&format!("attn --ckpt run --step 0 --layer {layer}"));
        let mass = |name: &str| report[name].as_f64().unwrap();
        // Clauses are shuffled, so nearness favours none. A token's liking for itself takes from all others.
        assert!(mass("previous_clause_mass") < 1.2 * 5.0 / 32.0, "{report}");
        assert_near(mass("first_clause_mass"), mass("previous_clause_mass"), 0.06);
    }
    for command in ["attn --ckpt run", "eval --ckpt run", "explain --ckpt run --inputs 8"] {
        assert!(scratch.ok(command).contains("structured start and late dropout"), "{command}");
    }
}

#[test]
fn the_structured_start_refuses_a_model_that_it_cannot_shape() {
    let scratch = Scratch::new();
    for (settings, cause) in [
        ("task.encoding=compact", "position embeddings"),
        ("model.width=18", "that 4 divides"),
        ("model.embedding_width=8", "model.embedding_width = 0"),
    ] {
        let line = format!("train --out run --preset structured {}", flags(settings));
        scratch.fails(&line, 2, &[cause, "aids.structured_start = false"]);
    }
    assert!(!scratch.path("run").exists());
}
