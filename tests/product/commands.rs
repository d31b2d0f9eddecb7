//! The commands as a user meets them: in an empty folder, with no environment.

use std::process::Stdio;

use lego_interp::store::Run;

use crate::support::{Scratch, TINY, assert_near, assert_same_files, flags};

#[test]
fn the_headline_command_works_anywhere() {
    let scratch = Scratch::new();
    let text = scratch.ok("attn --ckpt run7 --layer 4");
    let report = scratch.json("attn --ckpt run7 --layer 4");
    let mass = report["previous_clause_mass"].as_f64().unwrap();
    assert!(
        text.contains(&format!("{mass:.3} (0.167)"))
            && text.contains("after-3")
            && text.contains("test set 3"),
        "{text}"
    );
    assert!(!text.contains('\u{1b}'));
    let below_diagonal = (1..6).map(|clause| report["clause_matrix"][clause][clause - 1].as_f64().unwrap());
    assert_near(below_diagonal.sum::<f64>() / 5.0, mass, 1e-9);
    let figure = report["figure"].as_str().unwrap();
    assert!(text.contains(figure) && scratch.read(figure).contains("layer 4"));
}

#[test]
fn a_typed_chain_is_answered_beside_the_truth() {
    let scratch = Scratch::new();
    let report = scratch.json("attn --ckpt run7 --after 1 --order shown --input `b = a * val, d = c * reflect, a = spin, c = b * reflect`");
    let column = |key: &str| {
        report["predictions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[key].as_str().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(column("variable"), ["a", "b", "c", "d"]);
    assert_eq!(column("truth"), ["spin", "spin", "mirror", "spin"]);
    assert_eq!(column("prediction"), column("truth"));
    let figure = scratch.read(report["figure"].as_str().unwrap());
    assert!(figure.find("d = reflect c").unwrap() < figure.find("a = val spin").unwrap());
    assert!(scratch.json("attn --ckpt run7 --input `a = spin`")["previous_clause_mass"].is_null());
}

#[test]
fn eval_takes_other_snapshots_lengths_and_depths() {
    let scratch = Scratch::new();
    let accuracy = |flags: &str| {
        serde_json::from_value::<Vec<f64>>(
            scratch.json(&format!("eval --ckpt run7 --inputs 300 {flags}"))["accuracy"].clone(),
        )
        .unwrap()
    };
    assert_eq!(accuracy("--step 2500"), accuracy("--after 1 --on 1"));
    assert_eq!(accuracy("--length 9").len(), 9);
    assert!(accuracy("")[3] > 0.98 && accuracy("--layers 2")[3] < 0.7 && accuracy("--on 1")[3] < 0.1);
}

#[test]
fn a_run_records_folding_under_dropout() {
    let scratch = Scratch::new();
    for (name, settings, is_folded) in [
        ("folded", "model.heads=1 model.attention_dropout=0.1", true),
        ("undropped", "model.heads=1", false),
        ("two-heads", "model.heads=2 model.attention_dropout=0.1", false),
    ] {
        scratch.train(name, &format!("{TINY} compute.engine=fused {settings}"));
        assert_eq!(
            Run::open(scratch.path(name)).unwrap().provenance()[0].folded_dropout,
            is_folded,
            "{name}"
        );
    }
}

#[test]
fn a_runs_own_file_retrains_it() {
    let scratch = Scratch::new();
    scratch
        .ok(&format!("train --out checkpoints/first --arch BERT --seed 5 --engine libtorch {}", flags(TINY)));
    scratch.ok("train --out second --config checkpoints/first/run.toml");
    assert_same_files(&scratch.path("checkpoints/first"), &scratch.path("second"));
    assert_eq!(Run::open(scratch.path("second")).unwrap().provenance()[0].engine.name(), "libtorch");
    let listed = scratch.json("list");
    assert_eq!(
        (listed["runs"][0]["run"].as_str(), listed["runs"][0]["arch"].as_str()),
        (Some("first"), Some("bert"))
    );
    assert_eq!(scratch.json("list --ckpt first")["snapshots"][2]["label"], "after-2");
}

#[test]
fn a_config_file_may_be_saved_on_windows_or_in_capitals() {
    let scratch = Scratch::new();
    let config = |text: &str| {
        scratch.write("my.toml", text);
        scratch.json("bench --seconds 0 --config my.toml")["config"].clone()
    };
    let clean = config("[model]\narch = \"bert\"\nfeed_forward = 32\n");
    assert_eq!(clean["model"]["feed_forward"], 32);
    assert_eq!(config("\u{feff}[Model]\r\n\r\nARCH = \"BERT\"\r\nfeed-forward = 32\r\n"), clean);
}

#[test]
fn bench_counts_whole_steps() {
    let report = Scratch::new().json("bench --preset compact --threads 1 --seconds 0");
    assert_near(
        report["examples_per_second"].as_f64().unwrap() * report["seconds_per_step"].as_f64().unwrap(),
        64.0,
        1e-6,
    );
}

#[test]
fn the_seed_fixes_the_chains_for_good() {
    // Stored runs and captures rest on these streams; a new version of `rand` must not move them.
    let chain = Scratch::new().json("sample --seed 7 --on 2")["chains"][0]["chain"].clone();
    assert_eq!(chain, "v = reflect, e = l * mirror, t = e * mirror, g = z * val, z = v * val, l = g * val");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let scratch = Scratch::new();
    let mut child = scratch
        .command("sample --inputs 100000")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn a_link_is_written_through_and_a_folder_is_not_replaced() {
    let scratch = Scratch::new();
    scratch.write("paper/figure.svg", "");
    std::os::unix::fs::symlink("paper/figure.svg", scratch.path("link.svg")).unwrap();
    scratch.ok("attn --ckpt run7 --out link.svg");
    assert!(scratch.path("link.svg").is_symlink() && scratch.read("paper/figure.svg").starts_with("<svg"));
    scratch.write("folder.svg/inside", "");
    scratch.fails("attn --ckpt run7 --out folder.svg", 2, &["name an ordinary file"]);
}
