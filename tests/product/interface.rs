//! The help text and the JSON keys, which programs are written against. After adding to either, look at the
//! difference and accept it with `INSTA_UPDATE=always`; nothing may be taken away.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Scratch, TINY, copy, flags, root};

fn commands(scratch: &Scratch) -> Vec<String> {
    let help = scratch.ok("--help");
    let listed = help.split_once("\nOptions:").unwrap().0.lines().filter_map(|line| line.strip_prefix("  "));
    let names = listed.map(|line| line.split(' ').next().unwrap());
    names.filter(|name| !["", "help"].contains(name)).map(String::from).collect()
}

#[test]
fn help() {
    let scratch = Scratch::new();
    let mut all = scratch.ok("--help");
    for command in commands(&scratch) {
        let help = scratch.ok(&format!("{command} --help"));
        assert!(
            help.contains("Example") && help.contains(&format!("\n  lego-interp {command}")),
            "{command} has no example"
        );
        all += &format!("\n## {command}\n\n{help}");
    }
    insta::assert_snapshot!(all);
}

#[test]
fn completions_and_man_pages_cover_every_command() {
    let scratch = Scratch::new();
    let script = scratch.ok("completions bash");
    scratch.write("script", &script);
    assert!(
        std::process::Command::new("bash").arg("-n").arg(scratch.path("script")).status().unwrap().success()
    );
    scratch.ok("man --out man1");
    let commands = commands(&scratch);
    let pages = std::fs::read_dir(scratch.path("man1")).unwrap().count();
    assert_eq!(commands.len(), pages - 1, "the top-level help must list each command once");
    for command in commands {
        assert!(script.contains(&format!(",{command})")), "{command}");
        assert!(scratch.read(&format!("man1/lego-interp-{command}.1")).contains(".SH SYNOPSIS"));
    }
}

fn keys(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    match value {
        // A config's keys have a snapshot of their own, and a tally's are data.
        _ if path == ".config" || path.contains(".verdict_on") => drop(found.insert(path.to_owned())),
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().for_each(|(key, value)| keys(value, &format!("{path}.{key}"), found))
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().for_each(|item| keys(item, &format!("{path}[]"), found))
        }
        _ => drop(found.insert(path.to_owned())),
    }
}

#[test]
fn json_keys() {
    let scratch = Scratch::new();
    copy(&root().join("tests/frozen/1/exported"), &scratch.path("hf"));
    copy(&root().join("analyses"), &scratch.path("shipped"));
    copy(&root().join("tests/frozen/text-2/run"), &scratch.path("on-text"));
    scratch.write("pairs.csv", "clean,corrupted,correct,incorrect,span readout\na = val spin,a = val mirror,spin,mirror,a\nb = val spin,b = val mirror,spin,mirror,b");
    let train = format!("train --out run {} --set task.encoding=tokens", flags(TINY));
    let mut lines = vec![
        &*train,
        "attn --ckpt run7",
        "attn --ckpt run7 --input `a = spin, b = a * val`",
        "eval --ckpt run7 --inputs 16",
    ];
    let causal =
        ["ablate", "patch", "patch --path-to values", "lens", "interchange", "explain", "forgetting"]
            .map(|line| format!("{line} --ckpt run7 --inputs 32"));
    lines.extend(causal.iter().map(String::as_str));
    lines.extend([
        "check --ckpt run --inputs 8 --save-baseline b.toml",
        "check --ckpt run --baseline b.toml",
        "analyze --ckpt run",
        "figures run",
        "view --ckpt run --out v.html",
        "list",
        "list --ckpt run7",
        "sample",
        "experiences",
        "metrics --ckpt run7",
        "study replay --status",
        "claims --analyses shipped",
        "league --analyses shipped",
        "export --ckpt run --out mine",
        "import mine --out back",
        "import mine --out checkpoints/listed",
        "list --analyses shipped",
        "attn --ckpt back --text `a = val spin`",
        "view --ckpt back --text `a = val spin`",
        "plot replay --analyses shipped --y task_accuracy",
        "predict --ckpt back --text `a = val spin`",
        "generate --ckpt on-text --text `1 + 2 =` --tokens 2 --ablate L0H0 --steer L0N1=2",
        "patch --ckpt back --pairs pairs.csv --by head --head 1 --method both",
        "ablate --ckpt back --pairs pairs.csv --by position",
        "lens --ckpt back --pairs pairs.csv",
        "inspect --ckpt back L1H0 --pairs pairs.csv --text `a = val spin`",
        "probe --ckpt run7 --inputs 32 --layer 2",
        "dictionary --ckpt run --layer 1 --tokens 200 --held-out 50 --out sae",
        "circuit --ckpt run7 --inputs 16 --by span --edges 20 --save c.json",
        "circuit --ckpt back --pairs pairs.csv --edges 5",
        "circuit --compare c.json c.json",
        "diff run7@after-1 run7@after-2 --inputs 16",
        "diff run7@after-1 run7@after-2 --inputs 16 --circuit c.json",
        "bench --seconds 0",
        "bench --seconds 0 --capture 4",
    ]);
    let untested = commands(&scratch)
        .into_iter()
        .filter(|command| lines.iter().all(|line| line.split(' ').next() != Some(command)));
    assert_eq!(Vec::from_iter(untested), ["completions", "man"]);
    let report = |line: &str| {
        let mut found = BTreeSet::new();
        keys(&scratch.json(line), "", &mut found);
        format!("{}\n  {}\n", line.split(" --set").next().unwrap(), Vec::from_iter(found).join("\n  "))
    };
    insta::assert_snapshot!(String::from_iter(lines.into_iter().map(report)));
}
