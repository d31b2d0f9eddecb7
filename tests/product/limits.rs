//! What is past a limit is refused before it is allocated.

use std::{fs::File, process::Command};

use crate::support::{Scratch, TINY, copy, root};

/// Checks the refusal of a command that may have only 1 GB of data.
fn refused(scratch: &Scratch, line: &str, words: &str) {
    let program = scratch.command(line);
    let mut capped = Command::new("sh");
    capped
        .args(["-c", "ulimit -d 1000000 && exec \"$@\"", "sh"])
        .arg(program.get_program())
        .args(program.get_args());
    let output = capped.current_dir(scratch.path("")).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)) && message.contains(words), "{line}: {message}");
}

#[test]
fn settings_past_a_limit() {
    let scratch = Scratch::new();
    for (settings, words) in [
        ("model.width=16000", "past the limit"),
        ("model.width=9223372036854775807", "must be 2 to"),
        ("model.layers=100000", "1 to 256"),
        ("model.groups=4611686018427387904", "model.groups must be"),
        ("task.length=65", "2 to 64"),
        ("task.variables=1000000000", "task.variables"),
        ("task.group=S13", "at most 720"),
        ("task.group=C4000000000", "at most 720"),
        ("task.train_chains=4000000000", "task.train_chains"),
        ("train.batch=1000000000", "train.batch"),
        ("strategy.name=der --set strategy.memory=1000000000000", "strategy.memory"),
        (
            "task.length=64 --set task.encoding=tokens --set model.heads=64 --set model.layers=200",
            "one chain's attention",
        ),
    ] {
        refused(&scratch, &format!("train --out run --set {settings}"), words);
    }
    refused(&scratch, "eval --ckpt run7 --layers 4000000000", "1 to 256");
    refused(&scratch, "attn --ckpt run7 --inputs 99999999999", "must be 1 to");
    refused(
        &scratch,
        "attn --ckpt run7 --inputs 10000000 --save x.safetensors --sites residual,queries",
        "64 GB",
    );
    let hundred = format!("{:?}", Vec::from_iter(1..=100));
    scratch.write(
        "s.toml",
        format!("seeds = {hundred}\n[axes]\ntrain.batch = {hundred}\ntrain.epochs = {hundred}"),
    );
    refused(&scratch, "study s.toml", "past the limit of 100000");
    assert!(!scratch.path("run").exists() && !scratch.path("x.safetensors").exists());
}

#[test]
fn files_that_are_huge_or_claim_to_be() {
    let scratch = Scratch::new();
    scratch.train("run", TINY);
    copy(&root().join("tests/frozen/1/imported"), &scratch.path("imported"));
    File::create(scratch.path("huge.csv")).unwrap().set_len(1 << 34).unwrap();
    for line in [
        "metrics --csv",
        "experiences --group",
        "train --out new --config",
        "study",
        "attn --ckpt imported --text-file",
    ] {
        refused(&scratch, &format!("{line} huge.csv"), "larger than the limit");
    }
    let header = r#"{"x":{"dtype":"F32","shape":[100000000000],"data_offsets":[0,400000000000]}}"#;
    scratch.write(
        "run/step-36/model.safetensors",
        [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat(),
    );
    refused(&scratch, "eval --ckpt run", "cut short");
    // Within the limits, at 3 GB, but not what the files hold.
    scratch.write("run/run.toml", scratch.read("run/run.toml").replace("width = 16", "width = 14000"));
    refused(&scratch, "eval --ckpt run --after 1", "but the run needs");
    copy(&root().join("tests/frozen/1/exported"), &scratch.path("hf"));
    let config = scratch.read("hf/config.json");
    for (digits, words) in [("90000", "config.json calls for"), ("900000", "out of range")] {
        scratch.write(
            "hf/config.json",
            config.replace("\"vocab_size\": ", &format!("\"vocab_size\": {digits}")),
        );
        refused(&scratch, "import hf --out new", words);
    }
    copy(&root().join("tests/frozen/1/analyses"), &scratch.path("analyses"));
    let about = "analyses/runs/run/run.csv";
    scratch.write(about, scratch.read(about).replace("albert,2,", "albert,4294967296,"));
    refused(&scratch, "figures run", "not 1 to 256");
}
