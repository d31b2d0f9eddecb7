//! The verdict of `forgetting` and `diff`: its options, and its part of their reports.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use super::{
    Outcome,
    causal::estimate,
    common::text::{bold, grid, merged, with_only_our_styles},
    lego_snapshot,
};
use crate::draw::verdict_panels;
use data::{Result, analysis::PromptEstimate, printable};
use forgetting::{Evidence, Test, TestRow};
use lego::{
    inspect::Subject,
    runs::{Pick, Run},
};

/// The most panels that a verdict adds to a figure.
pub const VERDICT_PANELS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Deserialize)]
#[serde(default)]
pub struct VerdictOptions {
    /// The control: a model of the same shape that never had the skill, such as the base model of two
    /// fine-tunes [default: a run's snapshot from before that experience, or else the later model with
    /// shuffled weights]
    #[arg(long, value_name = "MODEL")]
    pub control: Option<PathBuf>,
    /// Skip these tests: restricted, probe, weights, circuit or relearning
    #[arg(long, value_name = "TEST", value_delimiter = ',')]
    pub skip: Vec<Test>,
}

impl VerdictOptions {
    /// The snapshot that is named as the control of a LEGO run. It is refused unless it reads the earlier one's chains.
    pub(super) fn lego_control(&self, earlier: &Subject<'_>) -> Result<Option<(Run, Pick)>> {
        let Some(name) = &self.control else { return Ok(None) };
        let (run, pick) = lego_snapshot(name)?;
        let pick = pick.unwrap_or_default();
        earlier.check_same_tokens(&Subject::new(&run, pick, None)?)?;
        Ok(Some((run, pick)))
    }
}

fn table(tests: &[TestRow]) -> String {
    let shown = |value: Option<PromptEstimate>| value.map_or("-".to_owned(), estimate);
    let cells = |row: &TestRow| {
        let values = [row.earlier, row.later, row.control, row.recovered].map(shown);
        let finds = row.finds.map_or("-".to_owned(), |trace| trace.to_string());
        [row.test.to_string()].into_iter().chain(values).chain([finds]).collect()
    };
    grid(["test", "earlier", "later", "control", "recovered", "finds"], tests.iter().map(cells))
}

fn section(evidence: &Evidence) -> String {
    let (mut tests, mut notes) = (None, Vec::new());
    if let Some(control) = &evidence.control {
        tests = Some(table(&evidence.tests));
        notes.push(format!(
            "The control is {control}, or the commonest answer ({:.3}) where that does better; for the circuit, random ones. \
             Recovered is the share of the lost skill that a test brings back beyond the control.",
            evidence.chance.unwrap_or_default()
        ));
        notes.extend(evidence.tests.iter().filter_map(|row| {
            Some(format!("The test `{}` does not count: {}.", row.test, row.undefined_because.as_ref()?))
        }));
    }
    notes.extend(evidence.warnings.iter().map(|warning| format!("Warning: {warning}")));
    let as_text = |lines: &[String]| Vec::from_iter(lines.iter().map(printable::line));
    let heading = evidence.verdict.map(|verdict| bold(format!("Verdict: {verdict}")));
    let lines = heading.into_iter().chain(as_text(&evidence.summary)).chain(tests).chain(as_text(&notes));
    with_only_our_styles(&Vec::from_iter(lines).join("\n"))
}

/// Ends a report's text with the verdict, and adds it to the JSON and to the figure.
pub(super) fn with_verdict(mut outcome: Outcome, evidence: &Evidence) -> Outcome {
    outcome.text = format!("{}\n\n{}", outcome.text.trim_end(), section(evidence));
    let verdict =
        json!({ "verdict": evidence.verdict, "restricted_accuracy": evidence.restricted_accuracy() });
    outcome.json = merged([verdict, outcome.json, json!({ "evidence": evidence })]);
    if let Some(Ok(figure)) = &mut outcome.figure {
        verdict_panels(figure, evidence);
    }
    outcome
}
