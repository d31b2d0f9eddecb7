//! Studies of runs on text.

use std::{collections::BTreeSet, fs};

use lego_interp::{jobs::AnyStudy, store::read_table};

use crate::support::{Scratch, copy};

pub const SHORT: &str = "train.epochs = 2\ntrain.batch = 8\nrecord.capture = false\nrecord.inputs = 4\n";
pub const TINY: &str = "model.layers = 1\nmodel.heads = 2\nmodel.width = 8\n";
pub const EXPERIENCES: &str = "[[experience]]\nname = \"copy\"\ntrain = \"data/copy.csv\"\ntest = \"data/copy.csv\"\n\
    [[experience]]\nname = \"next\"\ntrain = \"data/next.csv\"\ntest = \"data/next.csv\"\n";

/// Writes two files of examples, and the runs `start1` and `start2` on them.
pub fn write_data_and_starts(scratch: &Scratch, folder: &str) {
    for (name, shift) in [("copy", 0), ("next", 1)] {
        let rows = (0..8).map(|number| format!("{name} {number} is, {}\n", (number + shift) % 8));
        scratch.write(
            &format!("{folder}/data/{name}.csv"),
            format!("prompt,answer\n{}", String::from_iter(rows)),
        );
    }
    scratch.write(&format!("{folder}/new.toml"), format!("{SHORT}{TINY}{EXPERIENCES}"));
    scratch.write(&format!("{folder}/tune.toml"), format!("{SHORT}{EXPERIENCES}"));
    for seed in [1, 2] {
        scratch.ok(&format!("train --config {folder}/new.toml --seed {seed} --out {folder}/start{seed}"));
    }
}

#[test]
fn an_id_follows_the_contents_of_the_data_and_of_the_start_and_not_their_paths() {
    let scratch = Scratch::new();
    write_data_and_starts(&scratch, "a");
    let first_id = |file: &str| match AnyStudy::open(&scratch.path(file), &scratch.path(""), None).unwrap() {
        AnyStudy::Text(study) => study.runs[0].job.id(),
        AnyStudy::Lego(_) => panic!("the study is of text"),
    };
    let id = |folder: &str, start: &str| {
        let file = format!("{folder}/study.toml");
        scratch.write(&file, format!("seeds = [1]\nbase = \"tune.toml\"\n[axes]\ninit = [\"{start}\"]\n"));
        first_id(&file)
    };
    let first = id("a", "start1/step-0");
    copy(&scratch.path("a"), &scratch.path("b"));
    fs::rename(scratch.path("b/start1/step-0"), scratch.path("b/renamed")).unwrap();
    fs::rename(scratch.path("b/data/copy.csv"), scratch.path("b/data/other.csv")).unwrap();
    scratch.write("b/tune.toml", scratch.read("a/tune.toml").replace("copy.csv", "other.csv"));
    assert_eq!(id("b", "renamed"), first);

    let with_tokenizer = |folder: &str| {
        scratch.write(
            "t.toml",
            format!("seeds = [1]\nbase = \"a/new.toml\"\n[axes]\nmodel.tokenizer = [\"{folder}\"]\n"),
        );
        first_id("t.toml")
    };
    assert_eq!(with_tokenizer("a/start1/step-0"), with_tokenizer("b/renamed"));
    let before = with_tokenizer("a/start2/step-0");
    let words = scratch.read("a/start2/step-0/tokenizer.json");
    scratch.write(
        "a/start2/step-0/tokenizer.json",
        words.replace("\"0\"", "\"x\"").replace("\"1\"", "\"0\"").replace("\"x\"", "\"1\""),
    );
    assert_ne!(with_tokenizer("a/start2/step-0"), before);

    fs::copy(scratch.path("a/start2/step-0/model.safetensors"), scratch.path("b/renamed/model.safetensors"))
        .unwrap();
    let with_other_weights = id("b", "renamed");
    scratch.write("a/data/next.csv", scratch.read("a/data/next.csv").replace("7 is, 0", "7 is, 1"));
    assert_eq!(BTreeSet::from([first, with_other_weights, id("a", "start1/step-0")]).len(), 3);
}

#[test]
fn a_study_over_starts_gives_the_runs_of_train_and_draws_every_table() {
    let scratch = Scratch::new();
    write_data_and_starts(&scratch, "s");
    let definition = "seeds = [1, 2]\nbase = \"tune.toml\"\n[axes]\ninit = [\"start1\", \"start2@after-1\"]\n\
        [conditions]\nplain = {}\nfrozen = { train.lr = 0.0, signature = [{ name = \"mine\", from = \"last\", to = \"prompt\" }] }\n";
    scratch.write("s/study.toml", definition);
    assert!(scratch.json("study s --dry-run")["estimated_seconds"].as_f64() > Some(0.0));
    scratch.ok("study s");
    scratch.ok("train --config s/tune.toml --init s/start2@after-1 --seed 2 --out alone");
    let table = |name: &str| read_table(&scratch.path(&format!("s/{name}.csv"))).unwrap();
    let runs = table("runs");
    let same = runs
        .rows()
        .with("init", "start2@after-1")
        .unwrap()
        .with("seed", 2)
        .unwrap()
        .with("condition", "plain");
    let id = same.unwrap().first().unwrap().text("id").unwrap();
    assert_eq!(scratch.read(&format!("runs/{id}/accuracy.csv")), scratch.read("alone/accuracy.csv"));

    // A model that does not learn forgets nothing, and keeps its attention.
    let plotted =
        |y: &str| scratch.json(&format!("plot s --y {y} --where condition=frozen"))["results"].clone();
    for (y, expected) in [("forgetting_in_loss", 0.0), ("attention_cosine", 1.0)] {
        assert!(plotted(y).as_array().unwrap().iter().all(|row| row["mean"] == expected), "{y}");
    }
    // Only one condition has the column `mine`, which must not shift the other's cells.
    let signatures = table("signatures");
    let of = |condition, column| {
        let rows = signatures.rows().with("snapshot", "start").unwrap().with("condition", condition).unwrap();
        rows.numbers(column).unwrap()
    };
    assert_eq!((of("plain", "mine").len(), of("frozen", "mine").len()), (0, 16));
    assert_eq!(of("plain", "entropy"), of("frozen", "entropy"));
    assert_eq!(scratch.json("figures s")["files"].as_array().unwrap().len(), 4);

    // Stored runs are measured anew on the data where it is now.
    fs::rename(scratch.path("s/data"), scratch.path("s/moved")).unwrap();
    scratch.write("s/tune.toml", scratch.read("s/tune.toml").replace("data/", "moved/"));
    fs::remove_dir_all(scratch.path("runs/measured-1")).unwrap();
    scratch.ok("study s");
    assert_eq!(table("signatures"), signatures);

    scratch.fails("study s --preset paper", 2, &["studies of LEGO"]);
    scratch.write("s/study.toml", format!("tables = [\"measures\"]\n{definition}"));
    scratch.fails("study s", 2, &["observer="]);
}
