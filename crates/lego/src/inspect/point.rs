//! A point on a run's timeline.

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Point {
    pub step: u64,
    pub epoch: usize,
    pub trained_on: usize,
    /// The label of the snapshot taken then, if any was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
}

impl Point {
    /// The most bytes that one point takes when serialised.
    pub const BYTES: usize = 100;

    /// Frames and routine snapshots may be dropped; the start and the ends of experiences may not.
    pub fn is_landmark(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|label| !label.starts_with("epoch-"))
    }
}
