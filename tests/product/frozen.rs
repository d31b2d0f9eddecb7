//! Files that released versions wrote, which every later one must open and resume. Never change them.

use lego_interp::{
    config::Config,
    store::{Pick, Run, read_table},
};

use crate::{
    shipped::assert_tables_agree,
    support::{Scratch, assert_near, copy, root},
};

fn frozen() -> Scratch {
    let scratch = Scratch::new();
    copy(&root().join("tests/frozen/1"), &scratch.path(""));
    scratch
}

#[test]
fn a_run_of_format_1_gives_what_it_logged() {
    let scratch = frozen();
    let log = Run::open(scratch.path("run")).unwrap().accuracy_log().unwrap();
    let report = scratch.json("eval --ckpt run --on 1 --inputs 40");
    for (found, position) in report["accuracy"].as_array().unwrap().iter().zip(1..) {
        assert_near(found.as_f64().unwrap(), log.at_end(2, "1", position).unwrap(), 0.026);
    }
    scratch.ok("view --ckpt run --out page.html");
    scratch.ok("analyze --ckpt run --analyses again");
    for table in ["signatures", "cosine", "accuracy"] {
        let read =
            |folder: &str| read_table(&scratch.path(&format!("{folder}/runs/run/{table}.csv"))).unwrap();
        assert_tables_agree(&read("again"), &read("analyses"), table);
    }
    scratch.ok("figures run");
    scratch.ok("attn --ckpt imported --text `a = e r ,`");
    assert_eq!(scratch.json("eval --ckpt imported --on 1 --inputs 40")["accuracy"], report["accuracy"]);
}

#[test]
fn a_half_finished_run_of_format_1_ends_as_the_whole_one_did() {
    let scratch = frozen();
    let unfinished = Run::open(scratch.path("unfinished")).unwrap();
    assert!(!unfinished.is_finished() && unfinished.snapshot(Pick::After(1)).is_ok());
    scratch.ok("train --out unfinished --resume");
    let [ours, theirs] = ["unfinished", "run"].map(|name| {
        let run = Run::open(scratch.path(name)).unwrap();
        run.weights(run.snapshot(Pick::After(2)).unwrap()).unwrap()
    });
    // The log goes on with the columns that it began with.
    let [resumed, whole] =
        ["unfinished", "run"].map(|name| Run::open(scratch.path(name)).unwrap().accuracy().unwrap());
    assert_eq!((resumed.columns(), resumed.cells().len()), (whole.columns(), whole.cells().len()));
    // Another processor takes other last bits.
    ours.values().iter().zip(theirs.values()).for_each(|(&a, &b)| assert_near(a.into(), b.into(), 1e-3));
}

#[test]
fn a_run_on_text_of_format_2_gives_what_it_logged_and_resumes() {
    let scratch = Scratch::new();
    copy(&root().join("tests/frozen/text-2"), &scratch.path(""));
    let logged = lego_interp::text::Run::open(scratch.path("run")).unwrap().end_scores().unwrap();
    let resumed = scratch.json("train --out unfinished --resume");
    assert_eq!((logged.len(), resumed["results"].as_array().unwrap().len()), (6, 6));
    // After the first epoch that follows the stop, this small model makes much of another processor's rounding.
    let losses = |run: &str| {
        let log = scratch.read(&format!("{run}/accuracy.csv"));
        let rows = log.lines().filter(|row| row.starts_with("3,300,"));
        Vec::from_iter(rows.map(|row| row.split(',').nth(5).unwrap().parse::<f64>().unwrap()))
    };
    assert_eq!(losses("unfinished").len(), 2);
    for (found, expected) in losses("unfinished").into_iter().zip(losses("run")) {
        assert_near(found, expected, 1e-3);
    }
    let evaluated = scratch.json("eval --ckpt run@after-1");
    assert_near(evaluated["results"][0]["loss"].as_f64().unwrap(), logged[2].loss, 1e-4);
    scratch.ok("view --ckpt run --out page.html");
    scratch.write("run/run.toml", scratch.read("run/run.toml").replace("format = 2", "format = 7"));
    scratch.fails("metrics --ckpt run", 1, &["run.toml", "format 7", "upgrade"]);
}

#[test]
fn a_study_of_format_1_keeps_its_runs_and_goes_on() {
    let scratch = frozen();
    assert_eq!(scratch.json("study small --status")["finished"], 2);
    let before = scratch.read("analyses/small/windows.csv");
    scratch.write(
        "analyses/small/study.toml",
        scratch.read("analyses/small/study.toml").replace("[1, 2]", "[1, 2, 3]"),
    );
    scratch.ok("study small");
    let after = scratch.read("analyses/small/windows.csv");
    assert!(after.starts_with(&before) && after.len() > before.len());
}

#[test]
fn the_defaults_that_stored_files_and_run_ids_rest_on_stay() {
    insta::assert_snapshot!(toml::to_string(&Config::default()).unwrap());
}

#[test]
fn a_newer_format_is_refused_by_name() {
    for (file, command) in [
        ("run/run.toml", "eval --ckpt run"),
        ("analyses/small/study.toml", "study small"),
        ("imported/text/model.toml", "attn --ckpt imported --text a"),
        ("run/step-0/model.safetensors", "eval --ckpt run --step 0"),
        ("run/step-200/frame-on-1.safetensors", "view --ckpt run"),
        ("unfinished/resume/state.safetensors", "train --out unfinished --resume"),
        ("analyses/small/runs.csv", "study small"),
        ("analyses/runs/run/run.csv", "figures run-accuracy"),
    ] {
        let scratch = frozen();
        let mut bytes = std::fs::read(scratch.path(file)).unwrap();
        let marks = [&b"format = 1"[..], br#"format\":1"#, b",1\n"];
        let find = |mark: &&[u8]| {
            bytes
                .windows(mark.len())
                .position(|window| window == *mark)
                .map(|at| (at, mark.iter().position(|&byte| byte == b'1').unwrap()))
        };
        let (at, digit) = marks.iter().find_map(find).unwrap();
        bytes[at + digit] = b'7';
        scratch.write(file, bytes);
        scratch.fails(command, 1, &[file, "format 7", "upgrade"]);
    }
}

#[test]
fn an_import_with_its_head_still_predicts_as_its_source_does() {
    let (scratch, frozen) = (Scratch::new(), root().join("tests/frozen"));
    let predicted = |model: &str| {
        scratch.json(&format!("predict --ckpt `{}` --text `a = val spin`", frozen.join(model).display()))["results"][0]["top"][0].clone()
    };
    let (imported, source) = (predicted("import-with-head"), predicted("1/exported"));
    assert_eq!(imported["token"], source["token"]);
    crate::support::assert_near(imported["logit"].as_f64().unwrap(), source["logit"].as_f64().unwrap(), 1e-5);
}
