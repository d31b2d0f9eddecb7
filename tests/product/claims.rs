//! The verdicts follow the tables, and so can fail.

use lego_interp::study::{Claim, Study, Verdict, judge_claims};
use serde_json::Value;

use crate::support::{Scratch, copy, files, root};

const JUDGED: [&str; 8] =
    ["composition", "deep", "mechanism", "minimal", "replay", "sweep", "tokens", "two-layers"];
const FOLLOW_UPS: [&str; 3] = ["composition-follow-up", "deep-follow-up", "minimal-follow-up"];

/// The committed tables on which claims are judged, after each has been changed.
fn tables(change: impl Fn(&str, String) -> String) -> Scratch {
    let scratch = Scratch::new();
    for study in JUDGED.into_iter().chain(FOLLOW_UPS) {
        for (file, bytes) in files(&root().join("analyses").join(study)) {
            let name = format!("{study}/{}", file.display());
            scratch.write(&format!("analyses/{name}"), change(&name, String::from_utf8(bytes).unwrap()));
        }
    }
    scratch
}

fn verdicts(change: impl Fn(&str, String) -> String) -> Vec<Verdict> {
    judge_claims(&tables(change).path("analyses"), None).unwrap().iter().map(|claim| claim.verdict).collect()
}

fn swap(_: &str, text: String) -> String {
    text.replace("albert", "\0").replace("bert", "albert").replace('\0', "bert")
}

/// One field of each of the 16 claims, and then of each causal form.
fn of_every_claim(report: &Value, field: &str) -> Vec<Value> {
    let claims = ["claims", "causal_claims"].into_iter().flat_map(|kind| report[kind].as_array().unwrap());
    claims.map(|claim| claim[field].clone()).collect()
}

#[test]
fn swapping_the_models_changes_the_verdicts() {
    let (plain, swapped) = (verdicts(|_, text| text), verdicts(swap));
    assert_eq!(
        (plain[7], swapped[7]),
        (Verdict::Reproduced, Verdict::NotReproduced),
        "only ALBERT follows the previous clause"
    );
    assert!(plain.iter().zip(&swapped).filter(|(a, b)| a != b).count() >= 3, "{plain:?} {swapped:?}");
    assert_eq!(plain[4], swapped[4], "a claim about both models");
}

#[test]
fn the_causal_verdicts_follow_which_clause_is_needed() {
    let exchanged = |_: &str, text: String| {
        text.replace(
            "skill_without_previous,skill_without_first",
            "skill_without_first,skill_without_previous",
        )
    };
    let causal = |scratch: Scratch| of_every_claim(&scratch.json("claims"), "verdict").split_off(16);
    let (held, failed) = ("reproduced", "not reproduced");
    assert_eq!(causal(tables(|_, text| text)), [held, held, failed, failed]);
    assert_eq!(causal(tables(exchanged)), [failed, failed, held, held]);
}

#[test]
fn runs_with_aids_move_only_their_own_tally() {
    let swap_aided = |name: &str, text| if name.starts_with("tokens/") { swap(name, text) } else { text };
    let [plain, swapped] = [tables(|_, text| text), tables(swap_aided)].map(|scratch| scratch.json("claims"));
    assert_eq!(of_every_claim(&plain, "verdict"), of_every_claim(&swapped, "verdict"));
    assert_ne!(of_every_claim(&plain, "verdict_with_aids"), of_every_claim(&swapped, "verdict_with_aids"));
}

#[test]
fn only_an_open_test_of_a_direction_gives_the_largest_effect() {
    let mut given = 0;
    for test in judge_claims(&root().join("analyses"), None).unwrap().iter().flat_map(|claim| &claim.evidence)
    {
        let ours = test.ours.filter(|_| test.finding.name() == "open" && test.missing == 0);
        let expected = match test.needs.as_str() {
            "> 0" => ours.and_then(|ours| ours.high),
            "< 0" => ours.and_then(|ours| ours.low),
            _ => None,
        };
        assert_eq!(test.largest_effect, expected, "{}", test.quantity);
        given += usize::from(expected.is_some());
    }
    assert!(given > 0);
}

#[test]
fn a_test_on_two_studies_names_the_preset_of_each() {
    let renamed = |name: &str, text: String| {
        if name == "deep/runs.csv" { text.replace(",narrow,", ",paper,") } else { text }
    };
    let claims = judge_claims(&tables(renamed).path("analyses"), None).unwrap();
    assert_eq!(claims[15].evidence[2].preset, "paper and narrow");
}

#[test]
fn a_failed_run_leaves_its_claims_open() {
    let fail_one = |name: &str, text: String| {
        if name == "minimal/runs.csv" { text.replacen("finished", "failed", 1) } else { text }
    };
    assert_eq!(verdicts(|_, text| text)[4], Verdict::Reproduced);
    assert_eq!(verdicts(fail_one)[4], Verdict::Inconclusive);
}

#[test]
fn a_follow_up_counts_alone_once_it_has_run() {
    let followed = |scratch: &Scratch| {
        let claims = judge_claims(&scratch.path("analyses"), None).unwrap();
        [1, 2, 9, 10, 14].map(|index| claims[index].clone())
    };
    let superseded = |claim: &Claim| claim.evidence.iter().filter(|test| test.superseded).count();
    let scratch = tables(|_, text| text);
    let with = followed(&scratch);
    for study in FOLLOW_UPS {
        std::fs::remove_dir_all(scratch.path("analyses").join(study)).unwrap();
    }
    let without = followed(&scratch);
    assert_eq!([&with, &without].map(|claims| claims.each_ref().map(superseded)), [[2, 2, 1, 2, 1], [0; 5]]);
    assert_eq!((with[3].seeds, without[3].seeds), (121, 24));
    for (with, without) in with.iter().zip(&without) {
        assert_eq!(without.verdict, Verdict::Inconclusive);
        assert_eq!(with.verdict_with_aids, without.verdict_with_aids);
        assert!(with.evidence.iter().all(|test| !(test.superseded && test.decides)));
    }

    // Halving the uniform level makes the first study's tests hold, and a failed run leaves the follow-up's open.
    let changed = |name: &str, text: String| match name {
        "minimal/signatures.csv" => text.replace(",0.166667\n", ",0.083333\n"),
        "minimal-follow-up/runs.csv" => text.replacen("finished", "failed", 1),
        _ => text,
    };
    let [.., persists, _] = followed(&tables(changed));
    assert_eq!((persists.evidence[0].finding.name(), persists.verdict), ("holds", Verdict::Inconclusive));
}

#[test]
fn a_follow_up_repeats_its_study_on_fresh_seeds() {
    let configs = |name: &str| {
        let runs = Study::named(name, &root().join("analyses"), None).unwrap().runs;
        Vec::from_iter(runs.into_iter().map(|run| run.job.config))
    };
    for name in FOLLOW_UPS {
        let first = configs(name.trim_end_matches("-follow-up"));
        for mut config in configs(name) {
            assert!(first.iter().all(|earlier| earlier.seed != config.seed), "{name}");
            let repeats = first.iter().any(|earlier| {
                (config.seed, config.train.epochs) = (earlier.seed, earlier.train.epochs.clone());
                config == *earlier
            });
            assert!(repeats, "{name}");
        }
    }
}

#[test]
fn a_study_that_has_not_run_decides_nothing() {
    let scratch = Scratch::new();
    scratch.fails("claims --analyses mine", 1, &["lego-interp study"]);
    copy(&root().join("analyses/minimal"), &scratch.path("analyses/minimal"));
    let claims = scratch.json("claims")["claims"].take();
    assert_eq!(claims[0]["verdict"], "inconclusive");
    assert_eq!(
        (&claims[0]["seeds"], &claims[7]["id"], &claims[7]["seeds"]),
        (&0.into(), &8.into(), &24.into())
    );
}

#[test]
fn the_docs_hold_the_present_verdicts() {
    let page =
        Scratch::new().ok(&format!("claims --markdown --analyses `{}`", root().join("analyses").display()));
    let read = |name: &str| std::fs::read_to_string(root().join(name)).unwrap();
    assert!(
        read("docs/findings/verdicts.md") == page,
        "run `lego-interp claims --markdown > docs/findings/verdicts.md`"
    );
    let tally = page.lines().find_map(|line| line.split_once("claims: ")).unwrap().1;
    assert!(read("README.md").contains(tally.trim_end_matches('.')), "the README's tally should be: {tally}");
}

#[test]
fn tables_of_a_newer_format_are_not_judged() {
    let (scratch, runs) = (Scratch::new(), "analyses/minimal/runs.csv");
    copy(&root().join("analyses/minimal"), &scratch.path("analyses/minimal"));
    scratch.write(runs, scratch.read(runs).replace(",1\n", ",7\n"));
    scratch.fails("claims", 1, &[runs, "format 7", "upgrade"]);
}
