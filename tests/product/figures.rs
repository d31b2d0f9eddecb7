use std::{collections::BTreeSet, fs};

use crate::support::{Scratch, TINY, assert_same_files, files, root};

#[test]
fn the_committed_figures_follow_from_the_committed_tables() {
    let scratch = Scratch::new();
    scratch.ok(&format!("figures --out figures --analyses `{}`", root().join("analyses").display()));
    let (drawn, committed) = (files(&scratch.path("figures")), files(&root().join("figures")));
    // Other commands put their figures in folders of their own.
    let names: BTreeSet<_> = committed.keys().filter(|name| name.components().count() == 1).collect();
    assert_eq!(BTreeSet::from_iter(drawn.keys()), names);
    for (name, bytes) in &drawn {
        assert!(committed[name] == *bytes, "{} is out of date; run `lego-interp figures`", name.display());
    }
}

#[test]
fn every_format_is_what_its_name_says_and_the_same_each_time() {
    let scratch = Scratch::new();
    scratch.train("run", &format!("{TINY} task.story=full"));
    scratch.ok("analyze --ckpt run");
    ["first", "second"]
        .into_iter()
        .for_each(|out| drop(scratch.ok(&format!("figures run --format svg,PNG,pdf --out {out}"))));
    assert_same_files(&scratch.path("first"), &scratch.path("second"));
    let bytes = |format: &str| fs::read(scratch.path(&format!("first/run-signatures.{format}"))).unwrap();
    assert!(bytes("svg").starts_with(b"<svg"));
    assert!(
        bytes("pdf").starts_with(b"%PDF") && String::from_utf8_lossy(&bytes("pdf")).contains("DejaVuSans")
    );
    // The top strip holds only the title, so it is blank unless the built-in font was found.
    let image = resvg::tiny_skia::Pixmap::decode_png(&bytes("png")).unwrap();
    assert!(
        image.pixels()[..image.width() as usize * 70].iter().filter(|pixel| pixel.red() < 100).count() > 1000
    );
}

#[test]
fn a_runs_name_stays_text_in_figures_and_tables() {
    let (scratch, name) = (Scratch::new(), "=1+1 <s>a<b &amp; \" <!--");
    scratch.train(name, TINY);
    scratch.ok(&format!("analyze --ckpt `{name}`"));
    scratch.ok("figures");
    assert!(scratch.read(&format!("analyses/runs/{name}/run.csv")).contains("\n\"'=1+1"));
    let svg = scratch.read(&format!("figures/{name}-accuracy.svg"));
    let document = roxmltree::Document::parse(&svg).unwrap();
    assert!(
        document.descendants().any(|node| node.is_text() && node.text().unwrap().trim().starts_with(name))
    );
    assert!(!document.descendants().any(|node| node.has_tag_name("s") || node.is_comment()));
}

#[test]
fn the_figure_of_scale_has_each_factors_values_in_the_studys_order() {
    let scratch = Scratch::new();
    let study = fs::read_to_string(root().join("analyses/scale/study.toml")).unwrap();
    let short = "[base]\ntask.test_chains = 8\ntask.train_chains = 8\ntrain = { epoch_steps = 1, batch = 2 }";
    let study = study.replace("[base]", short).replace("[1, 2, 3]", "[1]");
    scratch
        .write("analyses/scale/study.toml", study.replace("mastery = false", "mastery = false, inputs = 2"));
    scratch.ok("study scale");
    scratch.ok("figures scale");
    let svg = scratch.read("figures/scale.svg");
    let document = roxmltree::Document::parse(&svg).unwrap();
    let texts = document.descendants().filter(|node| node.is_text()).map(|node| node.text().unwrap().trim());
    let texts = Vec::from_iter(texts.filter(|text| !text.is_empty())).join("|");
    // Three rows of charts, and one of verdicts for each model.
    for values in ["|1250|2500|5000|10000|", "|32|64|128|"] {
        assert_eq!(texts.matches(values).count(), 5, "{texts}");
    }
}

#[test]
fn a_damaged_table_is_named() {
    let scratch = Scratch::new();
    scratch.train("run", TINY);
    scratch.ok("analyze --ckpt run");
    let path = "analyses/runs/run/training.csv";
    let whole = scratch.read(path);
    for text in [
        whole.replace("0.166667", "inf"),
        whole.replace("layer", "level"),
        whole[..whole.len() - 30].to_owned(),
        String::new(),
    ] {
        scratch.write(path, text);
        scratch.fails("figures run-signatures", 1, &[path]);
    }
}
