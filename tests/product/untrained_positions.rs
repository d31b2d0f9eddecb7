//! A model that is measured at positions which it never trained says so, wherever it is measured.

use crate::{
    study::definition,
    support::{Scratch, TINY, flags},
};

const SHORT: &str = "task.train_length=4 model.layers=1 train.epochs=1 train.epoch_steps=1";
const WORDS: &str = "never trained";

#[test]
fn every_report_and_caption_warns() {
    let scratch = Scratch::new();
    let warns = |line: &str| scratch.json(line)["warnings"].to_string().contains(WORDS);
    assert!(warns(&format!("train --out run {}", flags(&format!("{TINY} {SHORT} task.encoding=tokens")))));
    for command in ["attn", "ablate", "lens", "interchange", "explain", "forgetting"] {
        let line = format!("{command} --ckpt run --inputs 8 --out figure.svg");
        assert_eq!(scratch.ok(&line).matches(WORDS).count(), 1, "{line}");
        assert!(warns(&line) && scratch.read("figure.svg").contains("(task.train_length)"), "{line}");
    }
    assert!(scratch.ok("eval --ckpt run --inputs 8").contains(WORDS));
    assert!(
        ["eval --ckpt run --inputs 8", "metrics --ckpt run", "analyze --ckpt run"].into_iter().all(warns)
    );
    assert!(scratch.ok("view --ckpt run --out page.html").contains(WORDS));
    assert!(scratch.read("page.html").contains(WORDS));
    scratch.ok("figures run");
    assert!(scratch.read("figures/run-accuracy.svg").contains("(task.train_length)"));
    let base = format!("{}\ntask.encoding = \"tokens\"", SHORT.replace(' ', "\n"));
    scratch.write("grid/study.toml", definition("[1]", &base, ""));
    assert!(warns("study grid"));

    assert!(!warns("eval --ckpt run --inputs 8 --length 4"));
    assert!(!warns("attn --ckpt run --input `a = spin, b = a * val`"));
    scratch.train("compact", &format!("{TINY} {SHORT}"));
    assert!(!warns("eval --ckpt compact --inputs 8"));
}
