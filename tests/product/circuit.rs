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

fn failed_controls(report: &Value) -> Vec<&str> {
    let failed = report["controls"].as_array().unwrap().iter().filter(|row| row["passed"] == false);
    let failed = Vec::from_iter(failed.map(|row| row["control"].as_str().unwrap()));
    assert_eq!(report["passes_controls"], failed.is_empty());
    failed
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
        assert_eq!(failed_controls(&found), [""; 0]);
        let nodes = found["nodes"].as_array().unwrap();
        assert_eq!(nodes.len(), planted.len() - 1);
        for node in nodes {
            assert_near(number(&node["lost"]["mean"]), 1.0, 0.02);
            assert_eq!(node["needed"], true);
        }
    }
}

#[test]
fn a_bare_trunk_fails_every_control_and_an_idle_node_is_not_needed() {
    let scratch = Scratch::new();
    let line = format!("circuit --ckpt {} --after 1 --inputs 32", jumping(&scratch).name());
    scratch.ok(&format!("{line} --save found.json"));
    let mut circuit: Value = serde_json::from_str(&scratch.read("found.json")).unwrap();
    let mut test = |edges: &[(&str, &str)]| {
        circuit["edges"] = edges.iter().map(|(from, to)| json!({ "from": from, "to": to })).collect();
        scratch.write("edited.json", circuit.to_string());
        scratch.json(&format!("{line} --test edited.json"))
    };
    let jump = [("embedding", "L2H0.v"), ("L2H0", "L2MLP"), ("L2MLP", "logits")];

    // The last edge carries the whole answer, so cutting it would break the model.
    let trunk = test(&[("embedding", "L2MLP"), jump[2]]);
    assert_eq!(failed_controls(&trunk), ["objective", "kl", "specificity", "necessity"]);
    assert_near(number(&trunk["sizes"][0]["without"]["mean"]), 1.0, 1e-3);

    let padded = test(&[&jump[..], &[("embedding", "L0MLP"), ("L0MLP", "logits")]].concat());
    let needs = |row: &Value| (row["node"].as_str().unwrap().to_owned(), row["needed"] == true);
    let expected =
        [("L0MLP", false), ("L2H0", true), ("L2MLP", true)].map(|(name, is)| (name.to_owned(), is));
    assert_eq!(BTreeSet::from_iter(padded["nodes"].as_array().unwrap().iter().map(needs)), expected.into());
    assert_eq!(scratch.json(&format!("{line} --test edited.json --test-nodes 1"))["untested_nodes"], 2);
}

#[test]
fn the_default_circuit_is_faithful_in_both_measures_and_smaller_than_attribution_finds() {
    let scratch = Scratch::new();
    let line = "circuit --ckpt run7 --by clause --inputs 32 --test-nodes 0";
    let (pruned, ranked) =
        (scratch.json(&format!("{line} --save c.json")), scratch.json(&format!("{line} --method relp")));
    assert!(number(&pruned["edges"]) < number(&ranked["edges"]), "{} {}", pruned["edges"], ranked["edges"]);

    // With no record of the pairs that chose it, the circuit is tested on both halves; so the choosing half follows.
    let mut circuit: Value = serde_json::from_str(&scratch.read("c.json")).unwrap();
    circuit["chosen_on"] = json!([]);
    scratch.write("c.json", circuit.to_string());
    let both = scratch.json("circuit --ckpt run7 --inputs 32 --test-nodes 0 --test c.json");
    let choosing = |value: &dyn Fn(&Value) -> f64| 2.0 * value(&both) - value(&pruned);
    let gap = |report: &Value| {
        number(&report["untouched"]["clean"]["mean"]) - number(&report["untouched"]["corrupted"]["mean"])
    };
    assert_near(choosing(&|report| number(&report["faithfulness"]) * gap(report)) / choosing(&gap), 1.0, 0.1);
    assert!(
        choosing(&|report| number(&report["kl"]["mean"]))
            <= 0.1 * choosing(&|report| number(&report["empty_kl"]["mean"]))
    );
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
            .json(&format!("circuit --ckpt run{index} --by clause --neurons 3 --edges 100000 --inputs 8 --objective kl --test-nodes 0"));
        assert_near(number(&found["faithfulness"]), 1.0, 1e-3);
        assert_near(number(&found["sizes"][4]["without"]["mean"]), 0.0, 1e-3);
        // Integrated gradients are complete: the edges out of the embedding share the whole gap.
        let found = scratch.json(&format!(
            "circuit --ckpt run{index} --edges 100000 --inputs 8 --objective kl --steps 100 --neurons 3"
        ));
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
    assert!((20.0..=25.0).contains(&number(&pruned["edges"])), "{}", pruned["edges"]);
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
fn a_circuit_of_format_2_opens_with_its_neurons() {
    let (scratch, path) = (Scratch::new(), root().join("tests/frozen/circuit-2.json"));
    let circuit = Circuit::read(&path).unwrap();
    assert_eq!(circuit.neurons.len(), 4);
    assert!(circuit.edges.iter().any(|edge| edge.from.contains('N')));
    let tested = scratch.json(&format!("circuit --ckpt run7 --inputs 16 --test `{}`", path.display()));
    assert_eq!((&tested["tested_pairs"], &tested["neurons"]), (&json!(8), &json!(circuit.neurons)));
}

#[test]
fn a_circuit_of_format_3_opens_with_its_features() {
    let circuit = Circuit::read(root().join("tests/frozen/circuit-3.json")).unwrap();
    assert_eq!(circuit.features().len(), 3);
    let into_feature = circuit.edges.iter().find(|edge| circuit.features().contains(&edge.to)).unwrap();
    assert_eq!(into_feature.layer(), Some(circuit.dictionaries[0].layer));
}

#[test]
fn bad_requests_and_files_are_refused_with_their_cause() {
    let scratch = Scratch::new();
    let requests = [
        ("--edges 0", 2, "at least 1 edge"),
        ("--faithfulness 90", 2, "between 0 and 1"),
        ("--method eap --objective kl", 2, "no gradient"),
        ("--neurons 1001", 2, "at most 1000 neurons"),
        ("--group kind", 2, "for pairs of prompts"),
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
        ("format", json!(4), "upgrade"),
        ("neurons", json!(["L0H0"]), "no neuron"),
        ("edges", json!([edge("L0N1", "logits")]), "does not list"),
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
