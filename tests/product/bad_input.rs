//! Each mistake gets one message that says what to do.

use std::fs;

use crate::support::{Scratch, TINY, flags, root};

#[test]
fn wrong_names_and_numbers_are_usage_errors() {
    let scratch = Scratch::new();
    scratch.train("checkpoints/mine", &format!("{TINY} task.encoding=tokens model.arch=bert"));
    scratch.write("typo.toml", "[train]\nepocs = 3\n");
    scratch.write("broken.toml", "[train\n");
    for (line, words) in [
        ("attn --ckpt run9 --layer 4", "one of: mine, run7"),
        ("attn --ckpt run7 --layer 0", "1 to 6"),
        ("attn --ckpt run7 --layer 99", "1 to 6"),
        ("attn --ckpt mine --head 3", "1 to 2"),
        ("attn --ckpt run7 --after 4", "1 to 3"),
        ("attn --ckpt run7 --step 1", "2500 (after-1)"),
        ("attn --ckpt run7 --on full", "1, 2, 3"),
        ("attn --ckpt run7 --inputs 0", "must be 1 to"),
        ("attn --ckpt run7 --length 0", "1 to 64"),
        ("attn --ckpt run7 --length 99999999999", "1 to 64"),
        ("attn --ckpt run7 --out x.jpg", ".svg, .png or .pdf"),
        ("attn --ckpt run7 --input `a = b * val, b = a * val`", "cycle"),
        ("attn --ckpt run7 --input `a = spin, b = z * val`", "`z` is undefined"),
        ("attn --ckpt run7 --input `a = spin, b = a * val, c = a * val`", "does not branch"),
        ("attn --ckpt run7 --input `a = spinn`", "did you mean `spin`"),
        ("attn --ckpt run7 --input `a = spin, b = flip * a`", "relations act on the right"),
        ("eval --ckpt mine --length 7", "only 32 positions"),
        ("eval --ckpt mine --layers 5", "only ALBERT can go deeper"),
        ("train --out new --set train.epocs=3", "did you mean `train.epochs`"),
        ("train --out new --set lr=0.1", "did you mean `train.lr`"),
        (
            "train --out new --config typo.toml",
            "typo.toml: unknown setting `train.epocs`; did you mean `train.epochs`",
        ),
        ("train --out new --config broken.toml", "broken.toml"),
        ("train --out new --set model.heads=5", "does not divide"),
        ("train --out new --set model.activation=nonsense", "gelu, gelu_new"),
        ("train --out new --set model.width=16000", "past the limit"),
        ("train --out new --set train.replay=10", "0.01 is 1%"),
        ("train --out new --set train.lr=nan", "finite"),
        ("figures fig9", "there is no figure"),
    ] {
        scratch.fails(line, 2, &[words]);
    }
    assert!(!scratch.path("new").exists() && !scratch.path("figures").exists());
}

#[test]
fn a_cut_or_foreign_file_is_named() {
    let scratch = Scratch::new();
    scratch.train("run", TINY);
    scratch.train("other", &format!("{TINY} seed=2 model.width=8"));
    let foreign = fs::read(root().join("tests/fixtures/bert.expected.safetensors")).unwrap();
    for (name, command) in [("step-36/model.safetensors", "attn"), ("step-8/frame-on-3.safetensors", "view")]
    {
        let (path, other) =
            (format!("run/{name}"), fs::read(scratch.path(&format!("other/{name}"))).unwrap());
        let whole = fs::read(scratch.path(&path)).unwrap();
        let poisoned = [&whole[..whole.len() - 4], &f32::NAN.to_le_bytes()].concat();
        let boastful = [&u64::MAX.to_le_bytes(), &whole[8..]].concat();
        for bytes in [
            &whole[..whole.len() - 1],
            &whole[..40],
            &[],
            b"version https://git-lfs",
            &foreign,
            &other,
            &poisoned,
            &boastful,
        ] {
            scratch.write(&path, bytes);
            scratch.fails(&format!("{command} --ckpt run"), 1, &[name]);
        }
        scratch.write(&path, whole);
    }
    let manifest = scratch.read("run/run.toml");
    scratch.write("run/run.toml", manifest.replace("format = 1", "format = 2"));
    scratch.fails("eval --ckpt run", 1, &["run.toml", "format 2", "upgrade"]);
    scratch.write("run/run.toml", manifest.split("[model]").next().unwrap());
    scratch.fails("eval --ckpt run", 1, &["run.toml", "cut short"]);
}

#[test]
fn a_loss_that_turns_nan_stops_the_run_and_saves_no_nan() {
    for engine in ["fused", "libtorch"] {
        let scratch = Scratch::new();
        let settings = flags(&format!("{TINY} train.optimizer=sgd train.lr=1e30 train.clip=0"));
        scratch.fails(
            &format!("train --out run --engine {engine} {settings}"),
            1,
            &["diverged", "NaN", "train.lr"],
        );
        assert_eq!(scratch.json("eval --ckpt run --inputs 10")["snapshot"], "start");
        assert!(!scratch.read("run/accuracy.csv").contains("NaN"));
    }
}

#[test]
fn cuda_trains_or_says_that_it_is_missing() {
    let (scratch, line) = (Scratch::new(), format!("train --out run --device cuda {}", flags(TINY)));
    if tch::Cuda::is_available() {
        assert!(scratch.ok(&line).contains("Saved in run"));
    } else {
        scratch.fails(&line, 1, &["CUDA is not available", "--device cpu"]);
        assert!(!scratch.path("run").exists());
    }
}
