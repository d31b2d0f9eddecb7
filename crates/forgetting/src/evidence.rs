//! What the tests find. Intervals are 95% bootstrap intervals over examples.

use serde::Serialize;

use crate::{Trace, Verdict};
use data::{
    analysis::{PromptEstimate, Table},
    names::named_enum,
};

named_enum! {
    /// A way to look for a lost skill. The weakest is first.
    pub enum Test as "test" {
        /// The model may choose only among the old task's answers.
        Restricted = "restricted",
        /// A fresh linear probe reads the answer from the residual stream.
        Probe = "probe",
        /// The smallest set of earlier weights that brings the skill back.
        Weights = "weights",
        /// Whether the earlier model's circuit is still faithful.
        Circuit = "circuit",
        /// Training on half of the old examples, and testing on the other half.
        Relearning = "relearning",
    }
}

impl Test {
    /// The tests that need more than a pass of each model over the examples.
    pub const SLOW: &[Self] = &[Self::Weights, Self::Circuit, Self::Relearning];
}

/// One test's result. The values are accuracies, or for the circuit faithfulnesses.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TestRow {
    pub test: Test,
    pub earlier: Option<PromptEstimate>,
    pub later: Option<PromptEstimate>,
    /// The same test on a model that never knew the skill, or chance if that is higher; for the circuit, random ones.
    pub control: Option<PromptEstimate>,
    /// The share of the lost skill that the test brings back, beyond the control.
    pub recovered: Option<PromptEstimate>,
    /// What the test adds to the verdict. It is `None` if the test does not count.
    pub finds: Option<Trace>,
    /// Why the test does not count.
    pub undefined_because: Option<String>,
    /// The most that this test can find.
    #[serde(skip)]
    pub(crate) limit: Trace,
}

impl TestRow {
    pub(crate) fn not_run(test: Test, reason: impl Into<String>) -> Self {
        Self {
            test,
            earlier: None,
            later: None,
            control: None,
            recovered: None,
            finds: None,
            undefined_because: Some(reason.into()),
            limit: Trace::Most,
        }
    }

    /// Keeps the measurements, and takes the test out of the verdict.
    pub(crate) fn not_counted(self, reason: impl Into<String>) -> Self {
        Self { recovered: None, finds: None, undefined_because: Some(reason.into()), ..self }
    }

    /// Whether the test finds nothing only because its interval is too wide.
    pub(crate) fn is_inconclusive(&self) -> bool {
        self.finds == Some(Trace::Nothing) && self.recovered.is_some_and(Trace::may_be_missed)
    }

    pub(crate) fn finding_at_most(self, limit: Trace) -> Self {
        Self { finds: self.finds.map(|found| found.min(limit)), limit, ..self }
    }
}

/// The held-out accuracies at one depth of the probe, or after some steps of relearning.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct CurvePoint {
    /// The layers that have run, or the steps that were taken.
    pub after: usize,
    pub earlier: PromptEstimate,
    pub later: PromptEstimate,
    pub control: PromptEstimate,
}

/// The smallest set of parts whose earlier weights bring the skill back.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PutBack {
    /// Names such as `L3MLP`, which count from 0.
    pub parts: Vec<String>,
    /// Their share of all weights.
    pub share: f64,
}

/// The earlier model's circuit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct CircuitEvidence {
    pub edges: usize,
    pub possible_edges: usize,
    /// Whether it is still faithful; `None` if the later model no longer tells the prompts of a pair apart.
    pub is_faithful: Option<bool>,
}

/// A verdict, and all that it rests on.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Evidence {
    pub verdict: Option<Verdict>,
    /// Why there is no verdict.
    pub undefined_because: Option<String>,
    /// What was lost and where, in two sentences; or one that says why there is no verdict.
    pub summary: Vec<String>,
    /// Another verdict that the intervals allow.
    pub close_to: Option<Verdict>,
    pub earlier_accuracy: Option<PromptEstimate>,
    pub later_accuracy: Option<PromptEstimate>,
    /// The accuracy of always giving the commonest answer.
    pub chance: Option<f64>,
    /// The model that never knew the skill, if a test needed one.
    pub control: Option<String>,
    /// A row for each [`Test`], in that order.
    pub tests: Vec<TestRow>,
    pub probes: Vec<CurvePoint>,
    pub put_back: Option<PutBack>,
    pub circuit: Option<CircuitEvidence>,
    pub relearning: Vec<CurvePoint>,
    /// What limits the verdict's meaning.
    pub warnings: Vec<String>,
}

impl Evidence {
    pub fn row(&self, test: Test) -> &TestRow {
        &self.tests[test as usize]
    }

    /// The later model's accuracy when it may choose only among the old answers.
    pub fn restricted_accuracy(&self) -> Option<f64> {
        self.row(Test::Restricted).later.map(|later| later.mean)
    }

    /// A study's table: a row for each test, with the verdict on every row.
    pub fn table(&self) -> Table {
        #[derive(Serialize)]
        struct Row<'a> {
            test: Test,
            verdict: Option<Verdict>,
            close_to: Option<Verdict>,
            earlier_accuracy: Option<f64>,
            later_accuracy: Option<f64>,
            earlier: Option<f64>,
            later: Option<f64>,
            control: Option<f64>,
            recovered: Option<f64>,
            recovered_low: Option<f64>,
            recovered_high: Option<f64>,
            finds: Option<Trace>,
            parts: Option<String>,
            undefined_because: Option<&'a str>,
        }
        let mean = |value: Option<PromptEstimate>| value.map(|value| value.mean);
        Table::of(self.tests.iter().map(|row| Row {
            test: row.test,
            verdict: self.verdict,
            close_to: self.close_to,
            earlier_accuracy: mean(self.earlier_accuracy),
            later_accuracy: mean(self.later_accuracy),
            earlier: mean(row.earlier),
            later: mean(row.later),
            control: mean(row.control),
            recovered: mean(row.recovered),
            recovered_low: row.recovered.and_then(|share| share.low),
            recovered_high: row.recovered.and_then(|share| share.high),
            finds: row.finds,
            parts:
                self.put_back.as_ref().filter(|_| row.test == Test::Weights).map(|set| set.parts.join(" ")),
            undefined_because: row.undefined_because.as_deref(),
        }))
    }
}
