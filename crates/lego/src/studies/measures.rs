//! The tables that can be made of a finished run.

use figure::style::{Color, model_color, position_color};
use forgetting::{Plan, Test};
use serde::Serialize;
use study::{Form, Key};

use super::{
    keys::KEYS,
    transfer::{TRANSFER, without_undefined_transfer},
};
use crate::{
    causal::{battery, drift, resamples_edges, swaps, transplants},
    inspect::{Logs, Subject, tables},
    runs::{Pick, Run},
    train::{accuracy_metrics, ashley_metrics, chains_to_recover},
};
use data::{
    Error, Result,
    analysis::{
        METRIC_RANGES, Table,
        range::{ANY, CORRELATION, NOT_NEGATIVE, Range, SHARE},
    },
    names::named_enum,
};

named_enum! {
    /// A table that a study gathers. It has rows for every run, unless it says otherwise.
    pub enum Measure as "table" {
        /// The accuracy-based continual-learning metrics.
        Metrics = "metrics",
        /// Ashley et al.'s measures.
        Ashley = "ashley",
        /// Accuracy over the last tenth of each experience.
        Windows = "windows",
        /// Accuracy after every epoch.
        Accuracy = "accuracy",
        /// Accuracy after every epoch as a mean over seeds, with its interval.
        Curves = "curves",
        /// Signatures at the start and after each experience.
        Signatures = "signatures",
        /// Signatures after every epoch.
        Training = "training",
        /// The attention that each clause receives.
        Profile = "profile",
        /// Attention cosine between the ends of experiences.
        Cosine = "cosine",
        /// Mean attention patterns, of the first seed only.
        Heatmap = "heatmap",
        /// The verdict of `explain` after each experience, with its evidence.
        Explain = "explain",
        /// Accuracy on experience 1 after experience 2, with groups of weights put back.
        Swaps = "swaps",
        /// Accuracy on experience 1 with activations moved between the snapshots after experiences 1 and 2.
        Transplants = "transplants",
        /// How alike the residual streams are after experiences 1 and 2.
        Drift = "drift",
        /// One row that sets a strategy's results beside its costs.
        League = "league",
        /// How many chains a transition model needs to recover each experience's graph.
        Recovery = "recovery",
        /// Accuracy and attention on longer chains, at greater depths.
        Reach = "reach",
        /// The edges of the circuit for experience 1, by clause.
        Circuit = "circuit",
        /// How far that circuit is the same, and still faithful, after experience 2.
        Survival = "survival",
        /// Which clauses' states bring the root's value to the last supervised one, after each experience.
        Carriers = "carriers",
        /// Whether what experience 2 took from experience 1 is erased or hidden: a row for each test, with the verdict.
        Forgetting = "forgetting",
        /// The same by the restricted accuracy and the probes alone.
        ForgettingQuick = "forgetting_quick",
        /// What the user's own observer recorded.
        Measures = "measures",
    }
}

impl Measure {
    pub fn of(self, run: &Run) -> Result<Table> {
        match self {
            Self::Metrics => Ok(Table::of(accuracy_metrics(run)?)),
            Self::Ashley => Ok(Table::of(ashley_metrics(run)?)),
            Self::Windows => require_logged_weights(run).and_then(tables::windows_table),
            Self::Accuracy | Self::Curves => Logs::of(run)?.accuracy(),
            Self::Signatures => tables::signatures_table(run),
            Self::Training => tables::training_table(run),
            Self::Profile => tables::profile_table(run),
            Self::Cosine => tables::cosine_table(run),
            Self::Heatmap => tables::heatmap_table(run),
            Self::Explain => verdicts(run),
            Self::Swaps => across_experience_2(run, swaps),
            Self::Transplants => across_experience_2(run, transplants),
            Self::Drift => across_experience_2(run, drift),
            Self::League => super::league::row(require_logged_weights(run)?, INPUTS),
            Self::Recovery => recovery(run),
            Self::Reach => super::reach::table(run),
            Self::Circuit => super::circuits::edges(run),
            Self::Survival => super::circuits::survival(run),
            Self::Carriers => super::circuits::routes(run),
            Self::Forgetting => forgetting_table(run, &[]),
            Self::ForgettingQuick => forgetting_table(run, Test::SLOW),
            Self::Measures => run.log(train::runs::Log::Measures),
        }
    }

    /// The values that each of its results can take. A result that is not listed can take any.
    fn ranges(self) -> &'static [(&'static str, Range)] {
        match self {
            Self::Metrics => METRIC_RANGES,
            Self::Ashley => &[
                ("retention", SHARE),
                ("relearning", NOT_NEGATIVE),
                ("activation_overlap_cosine", CORRELATION),
            ],
            Self::Windows | Self::Accuracy | Self::Curves | Self::Transplants => {
                &[("accuracy", SHARE), ("restricted_accuracy", SHARE), ("loss", NOT_NEGATIVE)]
            }
            Self::Signatures | Self::Training => &[
                ("previous_clause_mass", SHARE),
                ("first_clause_mass", SHARE),
                ("first_clause_concentration", SHARE),
                ("uniform_mass", SHARE),
                ("uniform_concentration", SHARE),
            ],
            Self::Profile => &[("mass", SHARE), ("uniform_mass", SHARE)],
            Self::Cosine => &[("attention_cosine", SHARE), ("attention_cosine_centered", CORRELATION)],
            Self::Heatmap => &[("attention", SHARE)],
            Self::Explain => &[
                ("accuracy", SHARE),
                ("control_accuracy", SHARE),
                ("skill_with_local_edges", SKILL),
                ("skill_without_previous", SKILL),
                ("skill_without_first", SKILL),
                ("interchange", SHARE),
            ],
            Self::Swaps => &[("share", SHARE), ("accuracy", SHARE)],
            Self::Drift => {
                &[("cka", SHARE), ("shuffled_cka", SHARE), ("earlier_probe", SHARE), ("later_probe", SHARE)]
            }
            Self::League => super::league::RANGES,
            Self::Reach => {
                &[("accuracy", SHARE), ("previous_clause_mass", SHARE), ("accuracy_with_local_edges", SHARE)]
            }
            Self::Survival => &[("accuracy", SHARE), ("overlap", SHARE), ("chance_overlap", SHARE)],
            Self::Carriers => &[("followed", SHARE)],
            Self::Forgetting | Self::ForgettingQuick => {
                &[("earlier_accuracy", SHARE), ("later_accuracy", SHARE)]
            }
            Self::Recovery | Self::Circuit | Self::Measures => &[],
        }
    }
}

/// An intervention can help. On a flip-flop, a model that is right 90% of the time can gain a quarter.
const SKILL: Range = -1.25..=1.25;

fn stated_range(measures: &[Measure], column: &str) -> Range {
    let mut stated = measures.iter().flat_map(|measure| measure.ranges());
    stated.find(|(name, _)| *name == column).map_or(ANY, |(_, range)| range.clone())
}

/// The range of a column or a metric in any of the tables. A name means the same in all of them.
pub fn range_of(column: &str) -> Range {
    stated_range(Measure::ALL, column)
}

impl study::Measure for Measure {
    const ALL: &[Self] = Self::ALL;
    const USUAL: &[Self] = &[Self::Metrics, Self::Windows, Self::Accuracy, Self::Signatures];
    const KEYS: &[Key] = KEYS;

    fn range(self, column: &str) -> Range {
        stated_range(&[self], column)
    }

    fn form(self) -> Form {
        match self {
            Self::Metrics | Self::Ashley => Form::Metrics,
            Self::Curves => {
                Form::Means { value: "accuracy", dropped: &["loss", "restricted_accuracy", "step"] }
            }
            Self::Heatmap => Form::FirstSeed,
            Self::Measures => Form::Recorded,
            _ => Form::Rows,
        }
    }

    fn revision(self) -> u32 {
        match self {
            Self::Drift => 2,
            Self::Explain => 3,
            Self::League => 4,
            _ => 1,
        }
    }

    fn corrected(self, table: Table, runs: &Table) -> Result<Table> {
        without_undefined_transfer(table, self, runs)
    }

    fn column_with_reason(self) -> Option<&'static str> {
        (self == Self::League).then_some(TRANSFER)
    }

    fn color(column: &str, values: &[String], index: usize) -> Option<Color> {
        if column == "arch" {
            return Some(model_color(&values[index]));
        }
        let has_own_color = |position: &String| ["4", "5", "6"].contains(&position.as_str());
        let position = values[index].parse().ok()?;
        (column == "position" && values.iter().all(has_own_color)).then(|| position_color(position))
    }
}

/// Refuses a run whose weights at the end of an experience do not match its logs.
fn require_logged_weights(run: &Run) -> Result<&Run> {
    Logs::of(run)?.change().map_or(Ok(run), |change| Err(Error::file(run.location(), change)))
}

/// The test chains that the causal tables are measured on.
const INPUTS: usize = 256;

fn recovery(run: &Run) -> Result<Table> {
    let row = |(chains, experience): (Option<usize>, usize)| serde_json::json!({ "trained_on": experience, "chains": chains });
    Ok(Table::of(chains_to_recover(run.config())?.into_iter().zip(1..).map(row)))
}

fn verdicts(run: &Run) -> Result<Table> {
    let mut table = Table::default();
    for snapshot in run.snapshots().iter().filter(|snapshot| snapshot.ends_experience()) {
        let (evidence, ..) = battery(&Subject::at(run, snapshot, None)?, INPUTS)?;
        let signs = evidence.signs();
        let labels = [
            ("snapshot".to_owned(), snapshot.label.clone()),
            ("verdict".to_owned(), signs.verdict().to_string()),
        ];
        let mut row = serde_json::json!(signs);
        row["edges"] = if resamples_edges(run.config()) { "resampled" } else { "removed" }.into();
        row["close_call"] = evidence.is_close_call().into();
        row["needs_first_clause"] = serde_json::json!(signs.needs_first_clause());
        table.append(&labels, &Table::of([row]));
    }
    Ok(table)
}

fn forgetting_table(run: &Run, skipped: &[Test]) -> Result<Table> {
    let subject = |experience| Subject::new(run, Pick::After(experience), Some("1"));
    Ok(subject(1)?.verdict_on(run, &subject(2)?, INPUTS, None, Plan::without(skipped))?.table())
}

fn across_experience_2<T: Serialize>(
    run: &Run,
    measure: fn(&Subject<'_>, &Subject<'_>, usize) -> Result<Vec<T>>,
) -> Result<Table> {
    let subject = |experience| Subject::new(run, Pick::After(experience), Some("1"));
    Ok(Table::of(measure(&subject(1)?, &subject(2)?, INPUTS)?))
}
