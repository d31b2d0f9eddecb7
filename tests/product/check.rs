//! `check`: baselines pass on the weights that made them, and on no others.

use lego_interp::{
    check::{Baseline, Conditions},
    engine::InstructionSet,
    store::{Pick, write_weights},
};
use serde_json::Value;

use crate::{
    outdated::run7_without_queries,
    support::{Scratch, TINY, assert_near, copy, root},
};

/// The rows of a check that must fail, without those that passed.
fn drift(scratch: &Scratch, line: &str) -> Vec<Value> {
    let output = scratch.run(&format!("check {line} --json"));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &report["passed"]), (Some(1), &false.into()));
    report["results"].as_array().unwrap().iter().filter(|row| row["passed"] == false).cloned().collect()
}

fn frozen() -> Scratch {
    let scratch = Scratch::new();
    copy(&root().join("tests/frozen/baseline-1"), &scratch.path(""));
    copy(&root().join("tests/frozen/1/imported"), &scratch.path("imported"));
    scratch
}

#[test]
fn baselines_of_format_1_pass_on_every_instruction_set() {
    let scratch = frozen();
    let sets = [
        ("default", true),
        ("avx2", true),
        ("avx512", InstructionSet::available().contains(&InstructionSet::Avx512)),
    ];
    for (set, _) in sets
        .into_iter()
        .filter(|_| InstructionSet::available().contains(&InstructionSet::Avx2))
        .filter(|set| set.1)
    {
        for line in ["run7 --baseline run7.toml", "imported --text-file texts.txt --baseline texts.toml"] {
            let output = scratch
                .command(&format!("check --ckpt {line}"))
                .env("ATEN_CPU_CAPABILITY", set)
                .output()
                .unwrap();
            assert!(output.status.success(), "{set}: {output:?}");
        }
    }
    assert_eq!(
        scratch.json("check --ckpt run7 --baseline run7.toml")["results"].as_array().unwrap().len(),
        24
    );
    scratch.write("newer.toml", scratch.read("run7.toml").replace("format = 1", "format = 7"));
    scratch.fails("check --ckpt run7 --baseline newer.toml", 1, &["newer.toml", "format 7", "upgrade"]);
}

#[test]
fn a_run_s_baseline_of_format_2_passes() {
    let scratch = Scratch::new();
    copy(&root().join("tests/frozen/1/run"), &scratch.path("run"));
    scratch.write("run.toml", include_str!("../frozen/baseline-2/run.toml"));
    let rows = scratch.json("check --ckpt run --baseline run.toml")["results"].take();
    for measure in ["loss.a1", "attention_cosine.from1_to2.layer2", "fingerprint.logits.entry4"] {
        assert!(rows.as_array().unwrap().iter().any(|row| row["measure"] == measure), "{measure}");
    }
}

#[test]
fn the_cosine_between_experiences_is_that_of_the_tables_and_is_guarded() {
    let scratch = Scratch::new();
    let run = scratch.train("run", &format!("{TINY} model.init_std=0.5"));
    let inputs = run.config().record.inputs;
    scratch.ok(&format!("check --ckpt run --inputs {inputs} --save-baseline saved.toml"));
    let saved: toml::Table = scratch.read("saved.toml").parse().unwrap();
    scratch.ok("analyze --ckpt run");
    let table = scratch.read("analyses/runs/run/cosine.csv");
    let line = table.lines().find(|line| line.starts_with("after-1,after-2,3,4,")).unwrap();
    for (section, cell) in
        ["attention_cosine", "attention_cosine_centered"].iter().zip(line.split(',').skip(4))
    {
        assert_near(saved[*section]["from1_to2"]["layer4"].as_float().unwrap(), cell.parse().unwrap(), 1e-4);
    }
    scratch.write("far.toml", "format = 2\ninputs = 8\nattention_cosine.from1_to3.layer1 = { min = 0.01 }");
    scratch.ok("check --ckpt run --baseline far.toml");

    // The last snapshot stays as it is, so nothing but the cosine can move.
    let first = run.snapshot(Pick::After(1)).unwrap();
    let mut weights = run.weights(first).unwrap();
    weights.get_mut("block1.query.weight").unwrap().iter_mut().for_each(|weight| *weight *= -1.0);
    write_weights(&scratch.path(&format!("run/step-{}/model.safetensors", first.step)), &weights).unwrap();
    let moved = drift(&scratch, "--ckpt run --baseline saved.toml");
    assert!(moved.iter().all(|row| row["measure"].as_str().unwrap().contains(".from1_to2.")));
}

#[test]
fn a_change_to_any_matrix_of_a_run_fails() {
    let scratch = Scratch::new();
    // An untrained model guesses whatever its weights are, so its accuracies and losses hardly move.
    let run = scratch.train("run", &format!("{TINY} model.arch=bert model.layers=2"));
    let mut conditions = Conditions::default();
    (conditions.step, conditions.inputs) = (Some(0), Some(8));
    let baseline = Baseline::measure(scratch.path("run"), &conditions, None).unwrap();
    let passes = || baseline.check(scratch.path("run"), None).unwrap().iter().all(|row| row.passed);
    assert!(passes());
    let untouched = run.weights(run.snapshot(Pick::Step(0)).unwrap()).unwrap();
    for name in ["block1.value", "block1.up", "block2.output", "block2.down", "head"] {
        let mut weights = untouched.clone();
        weights.get_mut(&format!("{name}.weight")).unwrap().reverse();
        write_weights(&scratch.path("run/step-0/model.safetensors"), &weights).unwrap();
        assert!(!passes(), "{name}");
    }
}

#[test]
fn a_baseline_is_replaced_only_if_nobody_has_written_in_it() {
    let scratch = frozen();
    let save = "check --ckpt run7 --inputs 8 --save-baseline run7.toml";
    scratch.ok(save);
    scratch.ok(save);
    let annotated = scratch.read("run7.toml") + "# As submitted.\n";
    scratch.write("run7.toml", &annotated);
    scratch.fails(save, 2, &["left alone"]);
    assert_eq!(scratch.read("run7.toml"), annotated);
}

#[test]
fn a_destroyed_model_fails_and_the_report_says_what_moved() {
    let scratch = frozen();
    run7_without_queries(&scratch);
    let line = "--ckpt broken --baseline run7.toml";
    let moved = drift(&scratch, line);
    let row = moved.iter().find(|row| row["measure"] == "previous_clause_mass.layer4").unwrap();
    assert_near(row["found"].as_f64().unwrap(), 1.0 / 6.0, 1e-6);
    assert_near(row["change"].as_f64().unwrap(), 1.0 / 6.0 - 0.515, 0.02);
    assert!(moved.iter().any(|row| row["measure"] == "accuracy.a4"));
    let text = String::from_utf8(scratch.run(&format!("check {line}")).stdout).unwrap();
    assert!(
        text.lines().any(|line| line.contains("previous_clause_mass.layer4") && line.contains("0.167")),
        "{text}"
    );
    // As under `| head -0`.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(
        scratch.command(&format!("check {line}")).stdout(writer).output().unwrap().status.code(),
        Some(1)
    );
}

#[test]
fn a_saved_baseline_holds_what_attn_and_eval_give_and_keeps_its_conditions() {
    let scratch = Scratch::new();
    scratch.train("run", &format!("{TINY} model.init_std=0.5"));
    let about = "--ckpt run --after 2 --on 1 --inputs 30 --length 5 --layers 3";
    scratch.ok(&format!("check {about} --save-baseline saved.toml"));
    let saved: toml::Table = scratch.read("saved.toml").parse().unwrap();
    let (attn, eval) =
        (scratch.json(&format!("attn {about} --layer 3 --head 2")), scratch.json(&format!("eval {about}")));
    assert_near(
        saved["first_clause_mass"]["layer3"][1].as_float().unwrap(),
        attn["first_clause_mass"].as_f64().unwrap(),
        1e-4,
    );
    assert_near(saved["accuracy"]["a5"].as_float().unwrap(), eval["accuracy"][4].as_f64().unwrap(), 1e-4);
    assert_near(saved["loss"]["a5"].as_float().unwrap(), eval["loss"][4].as_f64().unwrap(), 1e-4);
    // Accuracies and losses, signatures, both cosines from experience 1 to 2, and the fingerprint.
    assert_eq!(
        scratch.json("check --ckpt run --baseline saved.toml")["results"].as_array().unwrap().len(),
        2 * 5 + 3 * 3 * 2 + 2 * 3 + (2 * 3 + 2) * 4
    );
    assert!(!drift(&scratch, "--ckpt run --baseline saved.toml --step 0").is_empty());
}

#[test]
fn tolerances_and_bounds_are_a_persons_to_edit() {
    let scratch = Scratch::new();
    let rules = "format = \"1\"\ntolerance = 0.1\non = 3\ninputs = \"100\"\n[accuracy]\na1 = 0.9\na2 = { min = 1 }\na3 = { max = 0.75 }\n\
        [previous_clause_mass]\nlayer4 = 0.45\nlayer4_ = 0.5\nlayer3 = [{ value = 0.1, tolerance = 0.001 }]\n";
    scratch.write("mine.toml", format!("\u{feff}{}", rules.replace('\n', "\r\n")));
    let moved = drift(&scratch, "--ckpt run7 --baseline mine.toml");
    assert_eq!(
        Vec::from_iter(moved.iter().map(|row| row["measure"].as_str().unwrap())),
        ["accuracy.a3", "previous_clause_mass.layer4_", "previous_clause_mass.layer3.head1"]
    );
    assert_eq!(moved[0]["change"], 0.25);
    assert!(moved[1]["problem"].as_str().unwrap().contains("did you mean `previous_clause_mass.layer4`"));

    let (before, baseline) = (scratch.read("mine.toml"), Baseline::open(scratch.path("mine.toml")).unwrap());
    scratch.fails("check --ckpt run7 --inputs 8 --save-baseline mine.toml", 2, &["left alone"]);
    assert_eq!(scratch.read("mine.toml"), before);
    baseline.save(scratch.path("again.toml")).unwrap();
    assert_eq!(Baseline::open(scratch.path("again.toml")).unwrap(), baseline);
}

#[test]
fn a_baseline_that_checks_nothing_never_passes() {
    let scratch = Scratch::new();
    for (text, words) in [
        ("", "checks nothing"),
        ("[accuracy]", "checks nothing"),
        ("[accuracy]\na4 = nan", "finite number"),
        ("[accuracy]\na4 = { min = nan }", "finite number"),
        ("[accuracy]\na4 = \"0,9\"", "finite number"),
        ("tolerance = inf\n[accuracy]\na4 = 1", "finite number"),
        ("tolerance = 2\n[accuracy]\na4 = 1", "can never fail"),
        ("[accuracy]\na4 = { min = 0 }", "can never fail"),
        ("[accuracy]\na4 = { min = 0.9, max = 0.1 }", "can never pass"),
        ("[accuracy]\na4 = { min = 0.9, mx = 0.95 }", "must be a number"),
        ("[accuracy]\na4 = { tolerance = 0.1 }", "must be a number"),
        ("[accuracy]\na4 = 1\na3 = {}", "must be a number"),
        ("tolerence = 0.1\n[accuracy]\na4 = 1", "did you mean `tolerance`"),
        ("inputs = 0.5\n[accuracy]\na4 = 1", "whole number"),
    ] {
        scratch.write("bad.toml", format!("format = 1\n{text}"));
        scratch.fails("check --ckpt run7 --baseline bad.toml", 2, &["bad.toml", words]);
    }
    for rule in
        ["induction.layer1 = { min = 0 }", "entropy.layer1 = { max = 50 }", "kl.corrupted = { min = 0 }"]
    {
        scratch.write("bad.toml", format!("format = 2\n{rule}"));
        scratch.fails("check --ckpt run7 --baseline bad.toml", 2, &["can never fail"]);
        scratch.write("old.toml", format!("format = 1\n{rule}"));
        assert!(Baseline::open(scratch.path("old.toml")).is_ok());
    }
    scratch.write("bad.toml", "");
    scratch.fails("check --ckpt run7 --baseline bad.toml", 2, &["format = 2"]);
}

#[test]
fn a_model_that_gives_no_numbers_never_passes() {
    let scratch = Scratch::new();
    let run = scratch.train("run", TINY);
    let mut weights = run.weights(run.snapshots().last().unwrap()).unwrap();
    // Finite, but their products overflow.
    ["block1.query.weight", "block1.key.weight"]
        .into_iter()
        .for_each(|name| weights.get_mut(name).unwrap().iter_mut().for_each(|weight| *weight *= 1e30));
    write_weights(&scratch.path("run/step-36/model.safetensors"), &weights).unwrap();
    scratch.write(
        "wide.toml",
        "format = 1\ninputs = 8\naccuracy.a1 = { max = 0.999 }\nfirst_clause_mass.layer4 = { max = 0.999 }",
    );
    assert!(
        drift(&scratch, "--ckpt run --baseline wide.toml")
            .iter()
            .map(|row| row["found"].is_null())
            .eq([true, true])
    );
    scratch.fails("check --ckpt run --inputs 8 --save-baseline new.toml", 1, &["not a number"]);
}

#[test]
fn an_imported_model_is_checked_on_the_same_texts() {
    let scratch = frozen();
    let heads = scratch.json("attn --ckpt imported --text-file texts.txt")["heads"].take();
    let line = "--ckpt imported --text-file texts.txt --baseline texts.toml";
    let rows = scratch.json(&format!("check {line}"))["results"].take();
    let entropy = rows
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["measure"].as_str().unwrap().starts_with("entropy.layer1"));
    assert_eq!(entropy.unwrap()["found"], heads[0]["entropy"]);
    scratch.fails("check --ckpt imported --baseline texts.toml", 2, &["--text-file"]);
    scratch.write("other.txt", "a = e r ,");
    scratch.fails("check --ckpt imported --text-file other.txt --baseline texts.toml", 2, &["other texts"]);

    let imported = lego_interp::hub::trainable::ImportedModel::open(scratch.path("imported")).unwrap();
    let mut weights = lego_interp::store::read_weights(&imported.weights_file(), imported.shape()).unwrap();
    weights.get_mut("block1.query.weight").unwrap().iter_mut().for_each(|weight| *weight *= -9.0);
    write_weights(&scratch.path("imported/text/model.safetensors"), &weights).unwrap();
    assert!(!drift(&scratch, line).is_empty());
}
