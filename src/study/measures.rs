//! The tables that can be made of a finished run.

use serde::Serialize;

use crate::lego::{
    causal::{battery, drift, resamples_edges, swaps, transplants},
    inspect::{Logs, Subject, tables},
    runs::{Pick, Run},
    train::{accuracy_metrics, ashley_metrics, chains_to_recover},
};
use data::{Error, Result, analysis::Table, names::named_enum};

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
        /// The same as a mean over seeds, with its interval.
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
        /// The same with activations moved between those two snapshots.
        Transplants = "transplants",
        /// How alike those two snapshots' streams are.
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
    }
}

impl Measure {
    /// What a study gathers if it names no tables.
    pub(super) const USUAL: &[Self] = &[Self::Metrics, Self::Windows, Self::Accuracy, Self::Signatures];

    /// The table for one run.
    pub fn of(self, run: &Run) -> Result<Table> {
        match self {
            Self::Metrics => Ok(Table::of(accuracy_metrics(run)?)),
            Self::Ashley => Ok(Table::of(ashley_metrics(run)?)),
            Self::Windows => as_trained(run).and_then(tables::windows_table),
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
            Self::League => super::league::row(as_trained(run)?, INPUTS),
            Self::Recovery => recovery(run),
            Self::Reach => super::reach::table(run),
            Self::Circuit => super::circuits::edges(run),
            Self::Survival => super::circuits::survival(run),
            Self::Carriers => super::circuits::routes(run),
        }
    }

    pub(crate) fn file(self) -> String {
        format!("{self}.csv")
    }

    /// Its name among a run's cached tables. Raise a table's revision whenever a change alters it, so that it
    /// alone is measured again.
    pub(super) fn cached_file(self) -> String {
        match self {
            Self::Drift => format!("{self}-2.csv"),
            Self::Explain => format!("{self}-3.csv"),
            Self::League => format!("{self}-4.csv"),
            _ => self.file(),
        }
    }
}

/// Refuses a run whose last epochs of an experience no longer tell of its weights.
fn as_trained(run: &Run) -> Result<&Run> {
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

fn across_experience_2<T: Serialize>(
    run: &Run,
    measure: fn(&Subject<'_>, &Subject<'_>, usize) -> Result<Vec<T>>,
) -> Result<Table> {
    let subject = |experience| Subject::new(run, Pick::After(experience), Some("1"));
    Ok(Table::of(measure(&subject(1)?, &subject(2)?, INPUTS)?))
}
