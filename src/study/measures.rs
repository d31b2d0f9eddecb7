//! The tables that can be made of a finished run.

use crate::{
    Result,
    analysis::{Table, continual_metrics},
    inspect::tables,
    names::named_enum,
    store::Run,
    train::ashley_metrics,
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
    }
}

impl Measure {
    /// What a study gathers if it names no tables.
    pub(super) const USUAL: &[Self] = &[Self::Metrics, Self::Windows, Self::Accuracy, Self::Signatures];

    /// The table for one run.
    pub fn of(self, run: &Run) -> Result<Table> {
        match self {
            Self::Metrics => Ok(Table::of(continual_metrics(&run.accuracy_log()?))),
            Self::Ashley => Ok(Table::of(ashley_metrics(run)?)),
            Self::Windows => tables::windows_table(run),
            Self::Accuracy | Self::Curves => run.accuracy(),
            Self::Signatures => tables::signatures_table(run),
            Self::Training => tables::training_table(run),
            Self::Profile => tables::profile_table(run),
            Self::Cosine => tables::cosine_table(run),
            Self::Heatmap => tables::heatmap_table(run),
        }
    }

    pub(super) fn file(self) -> String {
        format!("{self}.csv")
    }
}
