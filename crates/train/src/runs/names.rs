//! The names of a run's logs, and of the folder that marks a run as unfinished.

/// The folder that exists for as long as a run is unfinished.
pub(super) const RESUME: &str = "resume";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Log {
    Accuracy,
    Signatures,
    Snapshots,
    Mastery,
    /// What observers recorded. The file exists only if it has a row.
    Measures,
}

impl Log {
    pub(super) const ALL: [Self; 5] =
        [Self::Accuracy, Self::Signatures, Self::Snapshots, Self::Mastery, Self::Measures];

    pub(super) fn file(self) -> &'static str {
        match self {
            Self::Accuracy => "accuracy.csv",
            Self::Signatures => "signatures.csv",
            Self::Snapshots => "snapshots.csv",
            Self::Mastery => "mastery.csv",
            Self::Measures => "measures.csv",
        }
    }
}
