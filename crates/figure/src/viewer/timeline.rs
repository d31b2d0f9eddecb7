//! What the viewer shows of one model: its attention on some inputs, at one point in time or at many.

use serde::Serialize;
use serde_json::Value;

use super::Shares;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Timeline {
    /// The name of the model or run.
    pub run: String,
    pub layers: usize,
    pub heads: usize,
    /// Under a causal mask, the rows of a pattern have no one uniform level to mark.
    pub causal: bool,
    /// On text, a decoder's first token is an attention sink, and `inspect` can explain a head.
    pub reads_text: bool,
    /// A sentence about the model.
    pub about: String,
    pub notes: Vec<String>,
    pub points: Vec<Point>,
    /// The step of the point at which a page of training opens; by default, it opens at the last.
    pub opens_at: Option<u64>,
    pub sets: Vec<InputSet>,
    /// The positions before which a heatmap draws a line.
    pub borders: Vec<usize>,
    /// An object with any further fields, for the script that is given to [`Page::new`](super::Page::new).
    #[serde(flatten)]
    pub details: Value,
}

/// A checkpoint, or a moment of training.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Point {
    pub step: u64,
    pub epoch: Option<usize>,
    /// The experience that was being trained.
    pub trained_on: Option<usize>,
    /// The name of the weights that were saved at this point, if any were.
    pub snapshot: Option<String>,
    /// The name by which a command opens those weights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
}

impl Point {
    /// The most bytes that a point of training takes when serialised, besides the name in `checkpoint`.
    pub const BYTES: usize = 100;

    /// A moment of training at which no weights were saved.
    pub fn of_training(step: u64, epoch: usize, trained_on: usize) -> Self {
        Self { step, epoch: Some(epoch), trained_on: Some(trained_on), ..Self::default() }
    }

    /// The same moment, with the label of the snapshot that was taken then.
    #[must_use]
    pub fn with_snapshot(self, label: &str) -> Self {
        Self { snapshot: Some(label.to_owned()), ..self }
    }

    /// Frames and routine snapshots may be dropped from a page; the start and the ends of experiences may not.
    pub(super) fn is_landmark(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|label| !label.starts_with("epoch-"))
    }

    /// The point for a checkpoint. `number` counts the checkpoints from 1.
    pub fn checkpoint(number: usize, name: &str) -> Self {
        Self { step: number as u64, snapshot: Some(name.to_owned()), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct InputSet {
    /// A test set's name. The page offers no choice of a set that has none.
    pub name: Option<String>,
    pub inputs: Vec<Input>,
    /// For each point, the inputs one after another, each as `[layer, head, query, key]`.
    pub attention: Vec<Shares>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Input {
    pub text: String,
    /// One for each position.
    pub labels: Vec<String>,
    /// Whether each position holds a special token.
    pub special: Vec<bool>,
    /// Where each position stands in the task's own order, if the task has one.
    pub places: Option<Vec<usize>>,
}
