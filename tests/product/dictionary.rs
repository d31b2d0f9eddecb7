//! The course of a dictionary's training: revival, stopping and resuming.

use std::{cell::Cell, path::Path, rc::Rc};

use lego_interp::{
    Error, Result, interruptible,
    jobs::{
        AnyModel, Progress,
        dictionary::{DictionaryOptions, DictionaryReport, dictionary},
    },
    store::Pick,
};
use serde_json::{Value, json};

use crate::support::{Scratch, TINY, assert_near, copy, files, root};

const WEIGHTS: &str = "sae_weights.safetensors";
const STATE: &str = "unfinished.safetensors";

/// Asks for a stop once training has taken so many steps.
struct Countdown(Rc<Cell<u64>>);

impl Progress for Countdown {
    fn report(&self, _: f64, message: &str) {
        self.0.set(self.0.get().saturating_sub(message.starts_with("training").into()));
    }
}

fn train(model: AnyModel<'_>, out: &Path, options: &Value, steps: u64) -> Result<DictionaryReport> {
    let options: DictionaryOptions = serde_json::from_value(options.clone()).unwrap();
    let left = Rc::new(Cell::new(steps));
    let countdown = Countdown(left.clone());
    interruptible(move || left.get() == 0, || dictionary(model, None, out, &options, &countdown))
}

#[test]
fn reviving_features_does_not_undo_the_training() {
    let report = Scratch::new().json(
        "dictionary --ckpt run7 --layer 3 --tokens 5000 --held-out 50 --no-baselines --threads 1 --out sae",
    );
    assert!(report["revived"].as_u64().unwrap() > 100);
    let mut best = 0.0;
    for point in report["curve"].as_array().unwrap() {
        let explained = point["variance_explained"].as_f64().unwrap();
        // Features that are revived at full length bring it below 0.
        assert!(explained > best - 0.15, "{explained} after {best}");
        best = explained.max(best);
    }
}

#[test]
fn a_training_that_is_stopped_again_and_again_ends_with_the_same_bytes() {
    let scratch = Scratch::new();
    let run = scratch.train("run", &format!("{TINY} task.train_chains=2000"));
    let model = AnyModel::Snapshot(&run, Pick::After(1));
    for (architecture, transcoder) in [("topk", false), ("batchtopk", true)] {
        // These tokens fill the buffer three times, or five times for a transcoder. There are 150 steps.
        let options = json!({
            "architecture": architecture, "transcoder": transcoder, "layer": 2, "features": 300, "k": 4, "lr": 0.1,
            "tokens": 9600, "passes": 8, "batch": 512, "buffer": 1, "held_out": 50,
        });
        let [whole, stopped] =
            ["whole", "stopped"].map(|name| scratch.path(&format!("{name}-{architecture}")));
        let expected = train(model, &whole, &options, u64::MAX).unwrap();
        assert!(expected.history.revived > 0 && expected.fit().variance_explained > 0.5);
        // Within a pass, where the buffer is filled again, and after the last step.
        for steps in [1, 29, 20, 57, 43] {
            assert!(train(model, &stopped, &options, steps).is_err() && stopped.join(STATE).exists());
        }
        let found = train(model, &stopped, &options, u64::MAX).unwrap();
        assert_eq!(
            (found.resumed_at, &found.results, &found.history),
            (150, &expected.results, &expected.history)
        );
        assert!(files(&stopped)[Path::new(WEIGHTS)] == files(&whole)[Path::new(WEIGHTS)]);
        assert!(!stopped.join(STATE).exists());
    }
}

#[test]
fn only_the_same_command_continues_a_training() {
    let scratch = Scratch::new();
    let (run, out) = (scratch.train("run", TINY), scratch.path("sae"));
    let (model, options) =
        (AnyModel::Snapshot(&run, Pick::After(1)), json!({ "layer": 2, "tokens": 300, "on": "1" }));
    assert!(
        matches!(train(model, &out, &options, 3), Err(Error::Stopped(words)) if words.contains("step 3 of"))
    );
    let (before, same) = (files(&out), "dictionary --ckpt run --tokens 300 --out sae");
    for (flags, words) in [
        ("--after 1 --on 1 --layer 2 --k 3", "whose --k is 4, not 3"),
        ("--after 1 --on 1 --layer 3", "whose --site is"),
        ("--after 1 --on 2 --layer 2", "on other tokens"),
        ("--after 2 --on 1 --layer 2", "on another model"),
    ] {
        let error = String::from_utf8(scratch.run(&format!("{same} {flags}")).stderr).unwrap();
        assert!(error.contains(words) && files(&out) == before, "{flags}: {error}");
    }
    let (line, state) = (format!("{same} --after 1 --on 1 --layer 2"), &before[Path::new(STATE)]);
    scratch.write(&format!("sae/{STATE}"), &state[..state.len() / 2]);
    let done = scratch.run(&line);
    assert!(done.status.code() == Some(1) && String::from_utf8(done.stderr).unwrap().contains(STATE));
    scratch.write(&format!("sae/{STATE}"), state);
    assert_eq!(scratch.json(&line)["resumed_at"], 3);
}

#[test]
fn a_stored_unfinished_training_goes_on() {
    let scratch = Scratch::new();
    copy(&root().join("tests/frozen/text-2"), &scratch.path(""));
    copy(&root().join("tests/frozen/dictionary-training-1"), &scratch.path("resumed"));
    let line = "dictionary --ckpt run --layer 1 --features 8 --k 2 --tokens 16000 --passes 8 --batch 64 --lr 0.02 \
                --buffer 1000 --held-out 8192 --no-baselines --threads 1 --out";
    let [resumed, whole] = ["resumed", "whole"].map(|out| scratch.json(&format!("{line} {out}")));
    assert!(resumed["resumed_at"].as_u64().unwrap() > 0);
    let [resumed, whole] =
        [resumed, whole].map(|report| report["training_variance_explained"].as_f64().unwrap());
    assert_near(resumed, whole, 0.03);
}
