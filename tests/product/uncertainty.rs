//! Measures read as none where there is nothing, and intervals stay where their quantity can be.

use lego_interp::{
    causal::{self, Algorithm, Need},
    inspect::Subject,
    store::{Pick, read_table},
    study::{Claim, Measure, Source, Study, judge_claims, standings},
};

use crate::{
    planted::{jumping, looping},
    support::{Scratch, assert_near, files, root, shipped},
};

#[test]
fn a_swap_that_only_confuses_transfers_nothing() {
    let scratch = Scratch::new();
    let (looping, jumping) = (looping(&scratch, "albert"), jumping(&scratch));
    let [looping, jumping] = [&looping, &jumping].map(|run| Subject::new(run, Pick::After(1), None).unwrap());
    let rows = causal::interchange(&looping, 1000).unwrap();
    for row in &rows {
        // Before a clause is solved, its state holds a relation, which says nothing of its value.
        let (transfer, chance) = match (row.layer + 1).cmp(&row.clause) {
            std::cmp::Ordering::Less => (0.0, 0.5),
            std::cmp::Ordering::Equal => (1.0, 0.0),
            std::cmp::Ordering::Greater => (0.0, 0.0),
        };
        assert_near(row.transfer, transfer, 0.07);
        assert_near(row.chance, chance, 0.05);
        assert!(-1.0 <= row.low && row.low < row.high && row.high <= 1.0, "{row:?}");
    }
    let [looping, jumping] = [&looping, &jumping].map(|subject| causal::explain(subject, 256).unwrap());
    assert_eq!((looping.evidence.interchange, looping.needs_first_clause), (Some(1.0), Some(Need::No)));
    assert_eq!((jumping.verdict, jumping.needs_first_clause), (Algorithm::Shortcut, Some(Need::Yes)));
    let none = jumping.intervals.last().unwrap();
    assert!(
        none.sign == "interchange" && none.value < 0.06 && none.low == 0.0 && none.chance == 0.0,
        "{none:?}"
    );
    assert!(!looping.close_call && !jumping.close_call);
}

#[test]
fn run8s_interchange_is_not_the_floor() {
    let run = shipped("run8");
    let found = causal::explain(&Subject::new(&run, Pick::Last, None).unwrap(), 256).unwrap();
    let at = |layer| found.interchange.iter().find(|row| (row.clause, row.layer) == (3, layer)).unwrap();
    assert_near(at(0).accuracy, 0.48, 0.01);
    assert!(at(0).low < 0.0 && 0.0 < at(0).high && at(3).low > 0.0);
    assert_eq!(found.evidence.interchange, Some(at(3).transfer));
    assert_near(at(3).transfer, 0.22, 0.02);
}

#[test]
fn explain_says_how_sure_it_is_and_what_a_shortcut_means() {
    let scratch = Scratch::new();
    drop([looping(&scratch, "albert"), jumping(&scratch)]);
    let text = scratch.ok("explain --ckpt jumping --after 1");
    for words in [
        "the model needs attention to the first clause",
        "1.00 [0.99, 1.00], chance 0.50",
        "Verdict: shortcut.",
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
    // Twenty right answers do not show an accuracy over 0.9.
    let few = scratch.json("explain --ckpt looping-albert --after 1 --inputs 20");
    assert_eq!((&few["close_call"], &few["intervals"][0]["close_to"]), (&true.into(), &0.9.into()));
    assert!(scratch.read(few["figure"].as_str().unwrap()).contains("a close call"));
}

#[test]
fn accuracy_and_cka_come_with_their_chance_levels() {
    let scratch = Scratch::new();
    assert_eq!(scratch.json("eval --ckpt run7 --inputs 8")["chance"], serde_json::json!(vec![0.5; 6]));
    assert!(scratch.ok("ablate --ckpt run7 --inputs 8").contains("Chance accuracy is 0.50"));
    let floor = |inputs: usize| {
        let report = scratch.json(&format!("forgetting --ckpt run7 --inputs {inputs}"));
        assert_eq!(report["chance"], 0.5);
        ["cka", "shuffled_cka"].map(|key| report["drift"][1][key].as_f64().unwrap())
    };
    // On a few chains, even unrelated streams look alike.
    let (few, many) = (floor(4), floor(256));
    assert!(few[1] > 0.4 && many[1] < many[0] / 2.0 && many[1] < few[1], "{few:?} {many:?}");
}

#[test]
fn the_intervals_of_tables_and_claims_stay_in_range() {
    let analyses = root().join("analyses");
    let curves = Vec::from_iter(files(&analyses).into_keys().filter(|path| path.ends_with("curves.csv")));
    assert!(!curves.is_empty());
    for table in curves.iter().map(|path| read_table(&analyses.join(path)).unwrap()) {
        let mut ends = ["low", "high"].into_iter().flat_map(|end| table.rows().numbers(end).unwrap());
        assert!(ends.all(|end| (0.0..=1.0).contains(&end)));
    }
    let claims = judge_claims(&analyses, None).unwrap();
    let ours = |claim: usize, test: usize| claims[claim - 1].evidence[test].ours.unwrap();
    assert_eq!([ours(7, 0).high, ours(5, 2).low], [1.0, 0.0].map(Some), "two accuracies");
    assert!(ours(8, 1).low < Some(0.0), "a difference may be negative");
    let standings = standings(&analyses.join("league")).unwrap();
    let highest = standings.iter().filter_map(|row| row.measures["final_accuracy"]?.high).fold(0.0, f64::max);
    assert_eq!(highest, 1.0);
}

#[test]
fn every_result_in_the_shipped_tables_lies_in_the_range_that_its_measure_states() {
    use ::study::Measure as _;
    let (analyses, mut uncut) = (root().join("analyses"), std::collections::BTreeSet::new());
    for name in Study::known_names(&analyses).into_iter().filter(|name| Study::is_built_in(name)) {
        let study = Study::named(&name, &analyses, None).unwrap();
        for measure in study.gathered().unwrap().into_iter().filter(|&measure| measure != Measure::Curves) {
            let Source { table, values, .. } = Source::read(&study, measure).unwrap();
            for column in values {
                // A column of words has no numbers.
                let (numbers, range) =
                    (table.rows().numbers(&column).unwrap_or_default(), measure.range(&column));
                assert!(numbers.iter().all(|number| range.contains(number)), "{column} of {name}");
                uncut.extend((!numbers.is_empty() && range.start().is_infinite()).then_some(column));
            }
        }
    }
    let expected = "activation_overlap activation_overlap_minimum chains faithfulness own_faithfulness \
        pairwise_interference performance_maintenance_as_printed score";
    assert_eq!(Vec::from_iter(uncut).join(" "), expected);
}

/// The claims, judged on seeds 1 and 2 of these tables alone, which makes their intervals wide.
fn claims_on_two_seeds(tables: &[&str]) -> Vec<Claim> {
    let scratch = Scratch::new();
    for table in tables {
        let text = std::fs::read_to_string(root().join("analyses").join(table)).unwrap();
        let seed = text.split(',').position(|column| column == "seed").unwrap();
        let kept =
            text.lines().filter(|line| ["seed", "1", "2"].contains(&line.split(',').nth(seed).unwrap()));
        scratch.write(table, Vec::from_iter(kept).join("\n") + "\n");
    }
    judge_claims(&scratch.path(""), None).unwrap()
}

#[test]
fn a_rank_correlation_may_be_negative_but_is_never_past_one() {
    let tables =
        ["sweep/runs.csv", "sweep/metrics.csv", "sweep/windows.csv", "deep/runs.csv", "deep/windows.csv"];
    let tau = claims_on_two_seeds(&tables)[15].evidence[1].ours.unwrap();
    assert_eq!((tau.seeds, tau.high), (2, Some(1.0)));
    assert!(tau.low >= Some(-1.0) && tau.low < Some(0.0), "{tau:?}");
}

#[test]
fn a_ratio_of_concentrations_is_never_negative() {
    let ratio =
        claims_on_two_seeds(&["tokens/runs.csv", "tokens/signatures.csv"])[9].evidence[3].ours.unwrap();
    assert_eq!((ratio.seeds, ratio.low), (2, Some(0.0)));
    assert!(ratio.high > Some(2.0 * ratio.mean));
}

#[test]
fn a_fresh_studys_curves_stay_in_range() {
    let scratch = Scratch::new();
    let tiny = crate::support::TINY.replace(' ', "\n");
    scratch
        .write("analyses/few/study.toml", format!("seeds = [1, 2]\ntables = [\"curves\"]\n[base]\n{tiny}"));
    scratch.ok("study few");
    let table = read_table(&scratch.path("analyses/few/curves.csv")).unwrap();
    let [low, high] = ["low", "high"].map(|end| table.rows().numbers(end).unwrap());
    // Two seeds give an interval of six times their difference either way.
    assert_eq!((low.into_iter().reduce(f64::min), high.into_iter().reduce(f64::max)), (Some(0.0), Some(1.0)));
}
