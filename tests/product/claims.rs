//! The verdicts follow the tables, and so can fail.

use lego_interp::study::{Verdict, judge_claims};

use crate::support::{Scratch, copy, files, root};

/// The verdicts on the committed tables, after each has been changed.
fn verdicts(change: impl Fn(&str, String) -> String) -> Vec<Verdict> {
    let scratch = Scratch::new();
    for (name, bytes) in files(&root().join("analyses")) {
        let name = name.to_string_lossy();
        scratch.write(&name, change(&name, String::from_utf8(bytes).unwrap()));
    }
    judge_claims(&scratch.path(""), None).unwrap().iter().map(|claim| claim.verdict).collect()
}

#[test]
fn swapping_the_models_changes_the_verdicts() {
    let swap =
        |_: &str, text: String| text.replace("albert", "\0").replace("bert", "albert").replace('\0', "bert");
    let (plain, swapped) = (verdicts(|_, text| text), verdicts(swap));
    assert_eq!(
        (plain[5], swapped[5]),
        (Verdict::NotReproduced, Verdict::Reproduced),
        "two layers suffice for ALBERT"
    );
    assert!(plain.iter().zip(&swapped).filter(|(a, b)| a != b).count() >= 3, "{plain:?} {swapped:?}");
    assert_eq!(plain[4], swapped[4], "a claim about both models");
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
fn a_study_that_has_not_run_decides_nothing() {
    let scratch = Scratch::new();
    scratch.fails("claims", 1, &["lego-interp study"]);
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
    assert!(read("docs/verdicts.md") == page, "run `lego-interp claims --markdown > docs/verdicts.md`");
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
