//! A default figure never replaces one of other arguments, and never costs the numbers.

use std::collections::BTreeSet;

use crate::support::{Scratch, copy, root};

fn with_runs() -> Scratch {
    let scratch = Scratch::new();
    for folder in ["run", "a/run", "b/run"] {
        copy(&root().join("tests/frozen/1/run"), &scratch.path(folder));
    }
    copy(&root().join("tests/frozen/1/imported"), &scratch.path("imported"));
    scratch
}

#[test]
fn other_arguments_give_another_name() {
    let scratch = with_runs();
    let name = |line: &str| {
        let report = scratch.json(line);
        report["figure"].as_str().or(report["page"].as_str()).unwrap().to_owned()
    };
    for (line, expected) in [
        ("attn --ckpt run7 --layer 4", "attn/run7-after-3-on-3-layer4.svg"),
        ("ablate --ckpt ./run --by layer --inputs 256", "ablate/run-after-2-on-2-mean-head_outputs.svg"),
        (
            "ablate --ckpt run --layer 1,2 --by head",
            "ablate/run-after-2-on-2-mean-head_outputs-by-head-layer-1+2.svg",
        ),
        ("view --ckpt run", "view/run.html"),
    ] {
        assert_eq!(name(line), format!("figures/{expected}"));
    }
    let lines = [
        "ablate --ckpt run --inputs 8 --by head",
        "ablate --ckpt run --inputs 8 --layer 2",
        "ablate --ckpt run --inputs 9 --layer 2",
        "patch --ckpt run7 --inputs 8",
        "patch --ckpt run7 --inputs 8 --direction noise",
        "patch --ckpt run7 --inputs 8 --path-to keys",
        "patch --ckpt run7 --inputs 8 --path-to keys --by head",
        "attn --ckpt run",
        "attn --ckpt a/run",
        "attn --ckpt b/run",
        "attn --ckpt imported --text `a = e`",
        "attn --ckpt imported --text `b = e`",
        "view --ckpt run --on 1",
        "view --ckpt run --on 2",
    ];
    assert_eq!(BTreeSet::from(lines.map(name)).len(), lines.len());
}

#[test]
fn a_default_figure_that_cannot_be_written_leaves_the_numbers() {
    let scratch = with_runs();
    let lines = ["ablate", "patch", "lens", "interchange", "explain", "forgetting", "attn"]
        .map(|command| format!("{command} --ckpt run7 --inputs 16"));
    let lines = [&lines[..], &["attn --ckpt imported --text `a = e`".to_owned()]].concat();
    let reports = Vec::from_iter(lines.iter().map(|line| scratch.json(line)));
    // Unlike a read-only folder, this stops the superuser too.
    std::fs::remove_dir_all(scratch.path("figures")).unwrap();
    scratch.write("figures", "");
    for (line, mut report) in lines.iter().zip(reports) {
        assert!(report["figure"].take().is_string());
        assert_eq!(scratch.json(line), report, "{line}");
    }
    let output = scratch.run("attn --ckpt run");
    let [text, warning] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(text.contains("previous-clause mass") && !text.contains("Wrote"), "{text}");
    assert!(warning.contains("no figure was written"), "{warning}");
    scratch.fails("attn --ckpt run --out figures/mine.svg", 1, &["figures"]);
}

#[test]
fn a_default_figure_that_is_too_large_leaves_the_numbers() {
    let scratch = Scratch::new();
    let settings = "model.layers=1 model.heads=64 model.width=64 task.encoding=tokens task.length=24 task.train_length=2 \
        task.supervised=2 train.epochs=1 train.epoch_steps=1 train.batch=1 task.test_chains=1 record.inputs=1 \
        record.capture=false task.story=full compute.engine=libtorch";
    scratch.train("long", settings);
    let report = scratch.json("attn --ckpt long");
    assert!(report["figure"].is_null() && report["heads"].as_array().unwrap().len() >= 64);
    scratch.fails("attn --ckpt long --out all.svg", 2, &["past the limit", "--panels"]);
    scratch.ok("attn --ckpt long --panels A,AB");
}
