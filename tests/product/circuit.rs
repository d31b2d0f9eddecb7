//! Circuits of LEGO runs: planted ones, saved ones, and what is refused.

use std::collections::BTreeSet;

use lego_interp::{circuit::Circuit, study::Measure};
use serde_json::{Value, json};

use crate::{
    planted::{jumping, looping},
    support::{Scratch, TINY, assert_near, root},
};

fn edges(report: &Value) -> BTreeSet<String> {
    let clause = |span: &Value| span.as_str().unwrap().trim_start_matches("clause ").to_owned();
    let name = |row: &Value| {
        let [from, to] = ["from", "to"]
            .map(|end| format!("{}@{}", row[end].as_str().unwrap(), clause(&row[format!("{end}_span")])));
        format!("{from} {to}")
    };
    report["results"].as_array().unwrap().iter().map(name).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

const LOOP: [&str; 7] = [
    "embedding@1 L0H0.v@2",
    "L0H0@2 L0MLP@2",
    "L0MLP@2 L1H0.v@3",
    "L1H0@3 L1MLP@3",
    "L1MLP@3 L2H0.v@4",
    "L2H0@4 L2MLP@4",
    "L2MLP@4 logits@4",
];
const JUMP: [&str; 3] = ["embedding@1 L2H0.v@4", "L2H0@4 L2MLP@4", "L2MLP@4 logits@4"];

#[test]
fn the_planted_programs_give_exactly_their_edges() {
    let scratch = Scratch::new();
    let runs = [
        (looping(&scratch, "bert"), &LOOP[..]),
        (looping(&scratch, "albert"), &LOOP),
        (jumping(&scratch), &JUMP),
    ];
    for (run, planted) in runs {
        let found = scratch.json(&format!(
            "circuit --ckpt {} --after 1 --by clause --faithfulness 0.95 --inputs 64",
            run.name()
        ));
        assert_eq!(edges(&found), planted.iter().map(|&edge| edge.to_owned()).collect(), "{}", run.name());
        let whole = found["sizes"].as_array().unwrap().last().unwrap();
        assert_near(number(&found["faithfulness"]), 1.0, 0.02);
        assert_near(number(&whole["without"]["mean"]), 0.0, 0.02);
        assert_near(number(&whole["random"]["mean"]), 0.0, 0.02);
    }
}

#[test]
fn the_root_reaches_a4_by_clause_3_in_the_loop_and_from_clause_1_in_the_jump() {
    let scratch = Scratch::new();
    for (run, route) in [(looping(&scratch, "bert"), "3"), (jumping(&scratch), "1")] {
        let table = Measure::Carriers.of(&run).unwrap();
        for row in table.rows().with("snapshot", "after-1").unwrap().iter() {
            let is_route = [route, "all"].contains(&row.text("carrier").unwrap());
            assert_eq!(
                row.number("followed").unwrap(),
                f64::from(is_route),
                "{}",
                row.text("carrier").unwrap()
            );
        }
    }
}

#[test]
fn all_edges_give_the_clean_run_in_every_variant() {
    let scratch = Scratch::new();
    let variants = [
        "model.arch=bert",
        "model.injection=true",
        "model.injection=true model.pre_norm=true",
        "model.causal=true",
        "task.encoding=tokens",
    ];
    for (index, variant) in variants.into_iter().enumerate() {
        scratch.train(
            &format!("run{index}"),
            &format!("{TINY} model.layers=3 model.init_std=0.5 train.epochs=1 task.length=4 task.train_length=4 {variant}"),
        );
        let found = scratch
            .json(&format!("circuit --ckpt run{index} --by clause --edges 100000 --inputs 8 --objective kl"));
        assert_near(number(&found["faithfulness"]), 1.0, 1e-3);
        assert_near(number(&found["sizes"][4]["without"]["mean"]), 0.0, 1e-3);
        // Integrated gradients are complete: the edges out of the embedding share the whole gap.
        let found = scratch
            .json(&format!("circuit --ckpt run{index} --edges 100000 --inputs 8 --objective kl --steps 100"));
        let from_embedding =
            found["results"].as_array().unwrap().iter().filter(|row| row["from"] == "embedding");
        assert_near(from_embedding.map(|row| number(&row["score"])).sum(), 1.0, 0.02);
    }
}

#[test]
fn a_saved_circuit_is_tested_elsewhere_and_compared() {
    let scratch = Scratch::new();
    let line = "circuit --ckpt run7 --inputs 64";
    let first = scratch.json(&format!("{line} --by span --edges 60 --save first.json --out first.pdf"));
    let again = scratch.json(&format!("{line} --test first.json"));
    assert_eq!((&again["sizes"], &again["tested_pairs"]), (&first["sizes"], &json!(32)));
    assert!(number(&first["faithfulness"]) > 0.8 && number(&first["sizes"][4]["random"]["mean"]) < 0.1);
    assert!(first["results"].as_array().unwrap().iter().any(|row| number(&row["score"]) < 0.0));
    let earlier = scratch.json(&format!("{line} --after 1 --test first.json"));
    assert_eq!((&earlier["tested_pairs"], &earlier["results"]), (&json!(64), &first["results"]));

    scratch.ok(&format!("{line} --by span --edges 30 --save half.json"));
    let compared = |files: &str| scratch.json(&format!("circuit --compare {files}"));
    assert_eq!(compared("first.json first.json")["edge_overlap"], 1.0);
    let found = compared("half.json first.json");
    let count =
        |owner: &str| found["results"].as_array().unwrap().iter().filter(|row| row["in"] == owner).count();
    let shared = count("both");
    assert!(shared >= 27 && count("second") == 60 - shared);
    assert_near(number(&found["edge_overlap"]), shared as f64 / (90 - shared) as f64, 1e-12);

    scratch.ok(&format!("{line} --edges 30 --save whole.json"));
    scratch.fails("circuit --compare first.json whole.json", 2, &["spans", "clause 1"]);
    scratch.fails(&format!("{line} --layers 5 --test first.json"), 2, &["6 layers", "one shape"]);
}

#[test]
fn pruning_is_more_faithful_than_attribution_at_a_small_size() {
    let scratch = Scratch::new();
    let found = |method: &str| {
        scratch.json(&format!("circuit --ckpt run7 --by span --edges 25 --inputs 64 --method {method}"))
    };
    let (attributed, pruned) = (found("eap-ig"), found("pruning"));
    assert_eq!(pruned["edges"], 25);
    assert!(
        number(&pruned["kl"]["mean"]) < 0.7 * number(&attributed["kl"]["mean"]),
        "{} {}",
        pruned["kl"],
        attributed["kl"]
    );
}

#[test]
fn a_circuit_of_format_1_opens_and_knows_its_pairs() {
    let (scratch, path) = (Scratch::new(), root().join("tests/frozen/circuit-1.json"));
    let circuit = Circuit::read(&path).unwrap();
    assert_eq!((circuit.edges.len(), circuit.chosen_on.len()), (12, 8));
    assert_eq!(circuit.edges[0].layer(), Some(1));
    assert_eq!(circuit.edges[0].to_string(), "embedding at clause 1 → L0H0.v at clause 2");
    assert_eq!(
        scratch.json(&format!("circuit --ckpt run7 --inputs 16 --test `{}`", path.display()))["tested_pairs"],
        8
    );
}

#[test]
fn bad_requests_and_files_are_refused_with_their_cause() {
    let scratch = Scratch::new();
    let requests = [
        ("--edges 0", 2, "at least 1 edge"),
        ("--faithfulness 90", 2, "between 0 and 1"),
        ("--method eap --objective kl", 2, "no gradient"),
        ("--method pruning", 2, "number of edges"),
        ("--change letters", 2, "change no answer"),
        ("--inputs 1", 2, "only one distinct pair"),
        ("--by span --edges 1 --inputs 8", 1, "ask for more"),
    ];
    for (flags, code, words) in requests {
        scratch.fails(&format!("circuit --ckpt run7 {flags}"), code, &[words]);
    }
    scratch.write("notes.json", "mine");
    scratch.fails("circuit --ckpt run7 --save notes.json", 2, &["left alone"]);
    assert_eq!(scratch.read("notes.json"), "mine");

    scratch.ok("circuit --ckpt run7 --edges 8 --inputs 8 --save good.json");
    let good: Value = serde_json::from_str(&scratch.read("good.json")).unwrap();
    let edge = |from: &str, to: &str| json!({ "from": from, "to": to });
    let changes = [
        ("format", json!(2), "upgrade"),
        ("edges", json!([]), "no edges"),
        ("edges", json!([edge("L6H0", "logits")]), "no part of a model"),
        ("edges", json!([edge("L1MLP", "L0H0.q")]), "is no edge"),
        ("edges", json!([edge("embedding", "L0H0")]), "is no edge"),
        ("edges", json!([edge("embedding", "logits"), edge("Embedding", "LOGITS")]), "twice"),
    ];
    for (key, value, words) in changes {
        let mut bad = good.clone();
        bad[key] = value;
        scratch.write("bad.json", bad.to_string());
        scratch.fails("circuit --ckpt run7 --test bad.json", 1, &["bad.json", words]);
    }
}
