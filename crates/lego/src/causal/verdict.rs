//! From the results of `explain`'s interventions to a verdict, and how sure that verdict is.

use serde::Serialize;

use data::{analysis::Estimate, names::named_enum};

/// The accuracy from which a variable counts as learned.
pub const LEARNED: f64 = 0.9;
/// A skill has survived an intervention if at least this share of it is left.
pub(crate) const SURVIVED: f64 = 0.75;
/// At or below this share, a skill is broken.
pub(crate) const BROKEN: f64 = 0.5;
/// A clause's state carries its value if the transfer is at least this, which is halfway from none to all.
const CARRIED: f64 = 0.5;

named_enum! {
    /// The algorithm that the interventions say a model runs.
    pub enum Algorithm as "verdict" {
        /// Each clause takes the previous one's value and applies its own relation.
        Loop = "loop",
        /// Not the loop: the model needs longer edges, and the intermediate values do not carry the answer. The model
        /// need not read the first clause.
        Shortcut = "shortcut",
        /// The model has learned, but the signs disagree.
        Mixed = "mixed",
        /// The model does not answer the supervised variables.
        NotLearned = "not learned",
    }
}

named_enum! {
    /// Whether a model needs some attention edges.
    pub enum Need as "need" {
        /// Without the edges, the model keeps at most 0.5 of its skill.
        Yes = "yes",
        /// It keeps between 0.5 and 0.75.
        Partly = "partly",
        /// It keeps at least 0.75.
        No = "no",
    }
}

/// The numbers behind a verdict. A *skill* is the accuracy on the supervised variables from a3 on, scaled
/// so that chance is 0 and the untouched model is 1; a model that has not learned has none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Signs {
    /// The lowest accuracy among the supervised variables. Below 0.9 is `not learned`.
    pub accuracy: f64,
    /// The skill when clauses see only themselves and the previous one. A loop has at least 0.75, and a
    /// shortcut at most 0.5.
    pub skill_with_local_edges: Option<f64>,
    /// The lower accuracy of a1 and a2 with only those edges. They need no others, so below 0.75 the cut
    /// has merely broken the model, which is no sign of a shortcut.
    pub control_accuracy: Option<f64>,
    /// The skill when no clause sees the previous one. A loop has at most 0.5.
    pub skill_without_previous: Option<f64>,
    /// The skill when clauses from 3 on do not see the root. It decides [`Signs::needs_first_clause`], and no
    /// verdict.
    pub skill_without_first: Option<f64>,
    /// The interchange transfer of the worst middle clause, at its best depth; 0 is none. A loop has at least
    /// 0.5, and a shortcut less.
    pub interchange: Option<f64>,
}

impl Signs {
    pub fn verdict(&self) -> Algorithm {
        let (Some(local), Some(without_previous), Some(interchange)) =
            (self.skill_with_local_edges, self.skill_without_previous, self.interchange)
        else {
            return Algorithm::NotLearned;
        };
        if local >= SURVIVED && without_previous <= BROKEN && interchange >= CARRIED {
            Algorithm::Loop
        } else if local <= BROKEN && self.control_accuracy >= Some(SURVIVED) && interchange < CARRIED {
            Algorithm::Shortcut
        } else {
            Algorithm::Mixed
        }
    }

    /// Whether later clauses must see the first, which is what Redman, Johnson and Robinson mean by a shortcut.
    /// `None` for a model that has not learned.
    pub fn needs_first_clause(&self) -> Option<Need> {
        self.skill_without_first.map(|skill| match skill {
            ..=BROKEN => Need::Yes,
            SURVIVED.. => Need::No,
            _ => Need::Partly,
        })
    }
}

/// One of the [`Signs`], with its 95% interval over chains.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SignRow {
    /// The name of its field in [`Signs`].
    pub sign: &'static str,
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// What a model that guesses would score.
    pub chance: f64,
    /// A threshold of this sign that lies within the interval, if any does.
    pub close_to: Option<f64>,
}

/// The [`Signs`] with their intervals.
pub struct Evidence {
    /// The accuracy, and its chance level.
    pub(super) accuracy: (Estimate, f64),
    /// `None` if the model has not learned.
    pub(super) interventions: Option<Interventions>,
}

pub(super) struct Interventions {
    pub local: Estimate,
    /// The lower accuracy of a1 and a2 with only local edges, and its chance level.
    pub control: (Estimate, f64),
    pub without_previous: Estimate,
    pub without_first: Estimate,
    pub interchange: Estimate,
}

impl Evidence {
    pub fn signs(&self) -> Signs {
        let found = self.interventions.as_ref();
        Signs {
            accuracy: self.accuracy.0.value,
            skill_with_local_edges: found.map(|found| found.local.value),
            control_accuracy: found.map(|found| found.control.0.value),
            skill_without_previous: found.map(|found| found.without_previous.value),
            skill_without_first: found.map(|found| found.without_first.value),
            interchange: found.map(|found| found.interchange.value),
        }
    }

    pub(super) fn rows(&self) -> Vec<SignRow> {
        let row = |sign, (estimate, chance): (Estimate, f64), thresholds: &[f64]| {
            let Estimate { value, low, high } = estimate;
            let close_to = thresholds.iter().copied().find(|&threshold| estimate.holds(threshold));
            SignRow { sign, value, low, high, chance, close_to }
        };
        let others = self.interventions.iter().flat_map(|found| {
            [
                row("skill_with_local_edges", (found.local, 0.0), &[BROKEN, SURVIVED]),
                row("control_accuracy", found.control, &[SURVIVED]),
                row("skill_without_previous", (found.without_previous, 0.0), &[BROKEN]),
                row("skill_without_first", (found.without_first, 0.0), &[BROKEN, SURVIVED]),
                row("interchange", (found.interchange, 0.0), &[CARRIED]),
            ]
        });
        [row("accuracy", self.accuracy, &[LEARNED])].into_iter().chain(others).collect()
    }

    /// Whether other values within the intervals would give another verdict.
    pub fn is_close_call(&self) -> bool {
        let signs = self.signs();
        let could_differ = |found: &Interventions| {
            let most_like_a_loop = Signs {
                skill_with_local_edges: Some(found.local.high),
                control_accuracy: Some(found.control.0.low),
                skill_without_previous: Some(found.without_previous.low),
                interchange: Some(found.interchange.high),
                ..signs
            };
            let most_like_a_shortcut = Signs {
                skill_with_local_edges: Some(found.local.low),
                control_accuracy: Some(found.control.0.high),
                skill_without_previous: Some(found.without_previous.high),
                interchange: Some(found.interchange.low),
                ..signs
            };
            most_like_a_loop.verdict() != most_like_a_shortcut.verdict()
        };
        self.accuracy.0.holds(LEARNED) || self.interventions.as_ref().is_some_and(could_differ)
    }
}

#[test]
fn a_call_is_close_only_if_an_interval_holds_a_threshold_that_decides_it() {
    let judged = |accuracy: f64, local: f64, control: f64, interchange: f64| {
        let share = |value| Estimate::share(value, 256);
        let interventions = (accuracy >= LEARNED).then(|| Interventions {
            local: share(local),
            control: (share(control), 0.5),
            without_previous: share(0.0),
            without_first: share(0.75),
            interchange: share(interchange),
        });
        let evidence = Evidence { accuracy: (share(accuracy), 0.5), interventions };
        (evidence.signs().verdict().name(), evidence.is_close_call())
    };
    assert_eq!(
        [judged(1.0, 1.0, 1.0, 0.498), judged(1.0, 1.0, 1.0, 0.504)],
        [("mixed", true), ("loop", true)]
    );
    assert_eq!(
        [judged(1.0, 1.0, 1.0, 0.3), judged(1.0, 1.0, 0.75, 0.7)],
        [("mixed", false), ("loop", false)]
    );
    assert_eq!(
        [judged(1.0, 0.1, 0.76, 0.0), judged(1.0, 0.1, 1.0, 0.0)],
        [("shortcut", true), ("shortcut", false)]
    );
    assert_eq!([judged(0.89, 0.0, 0.0, 0.0).1, judged(0.5, 0.0, 0.0, 0.0).1], [true, false]);
}
