//! Frames, and what `view` puts into a page. tests/python/test_viewer.py opens pages in a browser.

use std::{fs, sync::atomic::AtomicBool};

use base64::{Engine, engine::general_purpose::STANDARD};
use figure::{Page, viewer::PAGE_BYTES};
use lego_interp::{store::Pick, train::Training};
use serde_json::{Value, json};

use crate::support::{Scratch, TINY, assert_near, assert_same_files, config, files, flags};

/// The first run in a page's data.
fn embedded(scratch: &Scratch, page: &str) -> Value {
    let page = scratch.read(page);
    let data = page.split_once(r#"type="application/json">"#).unwrap().1.split_once("</script>").unwrap().0;
    serde_json::from_str::<Value>(data).unwrap()["runs"][0].take()
}

fn shares(packed: &Value) -> Vec<f64> {
    let bytes = STANDARD.decode(packed.as_str().unwrap()).unwrap();
    bytes.chunks(2).map(|pair| f64::from(u16::from_le_bytes([pair[0], pair[1]])) / 65534.0).collect()
}

fn labels(run: &Value) -> Vec<&str> {
    run["points"].as_array().unwrap().iter().filter_map(|point| point["snapshot"].as_str()).collect()
}

#[test]
fn the_page_of_run7_is_small_and_has_thirty_points() {
    let scratch = Scratch::new();
    let report = scratch.json("view --ckpt run7");
    let page = report["page"].as_str().unwrap();
    assert_eq!(report["bytes"], scratch.read(page).len());
    assert!(scratch.read(page).len() < 5_000_000);
    assert_eq!(report["runs"][0]["notes"], json!([]));
    assert!(
        embedded(&scratch, page)["points"].as_array().unwrap().len() >= 30,
        "retrain run7, for its frames"
    );
}

#[test]
fn the_code_of_a_page_fits_the_room_that_is_left_for_it() {
    let script = include_str!("../../crates/lego/src/figures/viewer.js");
    assert!(Page::of_training(&[], script).html().len() < PAGE_BYTES);
}

#[test]
fn frames_are_evenly_spread_and_hold_what_a_snapshot_would() {
    let (scratch, settings) =
        (Scratch::new(), format!("{TINY} train.epochs=20 train.epoch_steps=1 record.inputs=8"));
    let framed = scratch.train("framed", &settings);
    let full = scratch.train("full", &format!("{settings} record.every=2"));
    let steps = Vec::from_iter((0..=60).filter(|&step| framed.frame(step, "2").unwrap().is_some()));
    // An experience ends with a snapshot, whose capture serves instead.
    assert_eq!(steps, Vec::from_iter((2..=60).step_by(2).filter(|step| step % 20 != 0)));
    for step in steps {
        let mut frame = framed.frame(step, "2").unwrap().unwrap();
        let mut capture = full.capture(full.snapshot(Pick::Step(step)).unwrap(), "2").unwrap().unwrap();
        assert_eq!(frame.inputs(), 8);
        assert_eq!(frame.patterns(4, 0..8).unwrap(), capture.patterns(4, 0..8).unwrap());
        assert!(!scratch.path(&format!("framed/step-{step}/model.safetensors")).exists());
    }
    let bare = scratch.train("bare", &format!("{settings} record.capture=false"));
    assert!(files(&bare.location()).keys().all(|name| !name.to_string_lossy().contains("frame")));
    let weights = |run: &str| fs::read(scratch.path(&format!("{run}/step-60/model.safetensors"))).unwrap();
    assert!(weights("framed") == weights("bare"));
}

#[test]
fn weights_stand_in_for_captures() {
    let (scratch, settings) =
        (Scratch::new(), format!("{TINY} task.encoding=tokens model.init_std=0.5 record.inputs=70"));
    scratch.train("saved", &settings);
    scratch.train("bare", &format!("{settings} record.capture=false"));
    // More chains than a frame holds, and than go through the model at once.
    let [saved, bare] = ["saved", "bare"].map(|run| {
        let text = scratch.ok(&format!("view --ckpt {run} --on 2 --inputs 70 --out {run}.html"));
        assert_eq!(text.contains("Frames hold only 8 chains"), run == "saved", "{text}");
        assert!(text.contains("aids: none") && text.contains("test sets: 2;"), "{text}");
        shares(&embedded(&scratch, &format!("{run}.html"))["sets"][0]["attention"][3])
    });
    assert_eq!([saved.len(), bare.len()], [70 * 4 * 2 * 32 * 32; 2]);
    saved.iter().zip(&bare).for_each(|(a, b)| assert_near(*a, *b, 2e-5));
    assert!(saved.iter().any(|&share| share > 0.5));
}

#[test]
fn a_run_may_be_unfinished_or_have_one_snapshot_and_no_log() {
    let (scratch, stop) = (Scratch::new(), AtomicBool::new(true));
    Training::new(&config(TINY), scratch.path("run")).stop_on(&stop).run(&mut []).unwrap();
    assert!(scratch.ok("view --ckpt run --out a.html").contains("unfinished"));
    fs::remove_dir_all(scratch.path("run/resume")).unwrap();
    scratch.ok("view --ckpt run --out a.html");
    let run = embedded(&scratch, "a.html");
    assert_eq!((labels(&run), &run["curves"]["epochs"]), (vec!["start"], &json!([])));
    scratch.write("run/snapshots.csv", "");
    scratch.fails("view --ckpt run --out a.html", 2, &["no snapshot yet"]);
}

#[test]
fn a_large_page_is_thinned_or_refused() {
    let scratch = Scratch::new();
    scratch.train("run", &format!("{TINY} task.encoding=tokens"));
    for (megabytes, inputs, all_points) in [(1, 3, false), (2, 4, false), (4, 5, true)] {
        let report = scratch.json(&format!("view --ckpt run --max-mb {megabytes} --out a.html"));
        let run = embedded(&scratch, "a.html");
        assert!(scratch.read("a.html").len() <= megabytes * 1_000_000);
        assert_eq!((&run["inputs"], run["frames"] == 6), (&json!(inputs), all_points));
        assert_eq!(labels(&run), ["start", "after-1", "after-2", "after-3"]);
        assert!(report["runs"][0]["notes"][0].as_str().unwrap().contains("raise --max-mb"));
    }
    // The refusal comes before any attention is read.
    fs::remove_dir_all(scratch.path("run/step-0")).unwrap();
    scratch.write("run/run.toml", scratch.read("run/run.toml").replace("heads = 2", "heads = 16"));
    scratch.fails("view --ckpt run --max-mb 1 --out b.html", 2, &["past the limit of 1 MB", "--max-mb 3"]);
    assert!(!scratch.path("b.html").exists());
}

#[test]
fn only_a_page_is_replaced_and_bad_requests_are_explained() {
    let scratch = Scratch::new();
    scratch.train("run", TINY);
    scratch.write("notes.html", "mine");
    scratch.write("folder.html/inside", "mine");
    let before = files(&scratch.path(""));
    scratch.fails("view --ckpt run --out notes.html", 2, &["notes.html", "left alone"]);
    scratch.fails("view --ckpt run --out folder.html", 2, &["left alone"]);
    scratch.fails("view --ckpt run --out run/accuracy.csv", 2, &["must end in .html"]);
    scratch.fails("view --ckpt run --on 9", 2, &["no test set `9`", "1, 2, 3"]);
    scratch.fails("view --ckpt run --inputs 0", 2, &["--inputs must be 1 to"]);
    scratch.fails("view --ckpt run --max-mb 0", 2, &["--max-mb must be 1 to"]);
    assert!(files(&scratch.path("")) == before);

    scratch.ok("view --ckpt run --out a.html");
    let first = scratch.read("a.html");
    scratch.ok("view --ckpt run --out a.html");
    assert!(scratch.read("a.html") == first);
    fs::copy(
        scratch.path("run/step-4/frame-on-1.safetensors"),
        scratch.path("run/step-8/frame-on-1.safetensors"),
    )
    .unwrap();
    scratch.fails("view --ckpt run", 1, &["step-8/frame-on-1.safetensors", "delete it"]);
}

#[test]
fn tensorboard_changes_nothing_and_a_bad_folder_fails_first() {
    let (scratch, tiny) = (Scratch::new(), flags(TINY));
    scratch.write("file", "mine");
    scratch.fails(
        &format!("train --out watched --tensorboard file/board {tiny}"),
        1,
        &["file/board", "cannot be written"],
    );
    assert!(!scratch.path("watched").exists());
    scratch.ok(&format!("train --out watched --tensorboard watched/board {tiny}"));
    assert_eq!(files(&scratch.path("watched/board")).len(), 1);
    fs::remove_dir_all(scratch.path("watched/board")).unwrap();
    scratch.train("plain", TINY);
    assert_same_files(&scratch.path("plain"), &scratch.path("watched"));
}
