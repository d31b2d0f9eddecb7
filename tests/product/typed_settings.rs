//! Settings as people type them, and messages that name the setting at fault.

use lego_interp::{config::ConfigBuilder, study::Study};

use crate::support::{Scratch, TINY, config};

#[test]
fn a_quoted_number_is_that_number() {
    let scratch = Scratch::new();
    scratch.write(
        "c.toml",
        "seed = \"3\"\n[train]\nlr = [\"1e-3\", 0.5]\nclip = '2'\n[record]\ncapture = \"False\"",
    );
    let read = ConfigBuilder::new().file(&scratch.path("c.toml")).unwrap().build().unwrap();
    assert_eq!(read, config("seed=3 train.lr=[1e-3,0.5] train.clip=2 record.capture=false"));

    let runs = |text: &str| {
        scratch.write("s.toml", text);
        let study = Study::open(&scratch.path("s.toml"), &scratch.path(""), None).unwrap();
        Vec::from_iter(study.runs.into_iter().map(|run| (run.labels, run.job)))
    };
    let quoted = "seeds = [\"1\", \"2\"]\n[axes]\ntrain.lr = [\"0.10\", \"0.2\"]";
    assert_eq!(runs(quoted), runs(&quoted.replace('"', "")));

    scratch.write("c.toml", "seed = \"three\"");
    scratch.fails("train --out run --config c.toml", 2, &["c.toml", "seed = \"three\""]);
}

#[test]
fn an_invisible_character_is_named_with_its_line() {
    let scratch = Scratch::new();
    for (text, words) in [
        ("# Mine\nseed =\u{a0}3", "line 2 has a no-break space (U+00A0)"),
        ("[train]\r\n\u{a0}\u{a0}batch = 8\r\n", "line 2 has a no-break space"),
        ("seed = 3\u{200b}", "line 1 has a zero-width space"),
        ("seed\u{3000}= 3", "line 1 has an unusual space (U+3000)"),
        ("seed = 3\rpreset = \"tokens\"\r", "carriage return"),
        ("seed = = 3 #\u{a0}harmless", "TOML parse error"),
    ] {
        scratch.write("c.toml", text);
        scratch.fails("train --out run --config c.toml", 2, &["c.toml", words]);
        scratch.fails("study c.toml", 2, &["c.toml", words]);
    }
}

#[test]
fn a_start_from_another_shape_names_the_setting() {
    let scratch = Scratch::new();
    scratch
        .train("first", &format!("{TINY} model.arch=bert model.layers=1 train.epochs=1 train.epoch_steps=1"));
    for (setting, words) in [
        ("model.heads=4", "model.heads = 2 (not 4)"),
        ("model.width=32", "model.width = 16 (not 32)"),
        ("model.layers=2", "model.layers = 1 (not 2)"),
        ("model.feed_forward=8", "model.feed_forward = 32 (not 8)"),
        ("model.pre_norm=true", "model.pre_norm = false (not true)"),
        ("model.arch=albert", "model.arch = \"bert\""),
    ] {
        scratch.fails(&format!("train --out second --init first --set {setting}"), 2, &[words]);
    }
}
