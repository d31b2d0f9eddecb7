//! One side of a comparison.

use super::pairing::ModelPair;
use data::{Error, Result, error::usage};
use hub::Checkpoint;
use model::{Model, Output};

#[derive(Clone, Copy)]
pub struct NamedModel<'a> {
    /// What reports and errors call the model.
    pub name: &'a str,
    pub model: &'a Model,
    /// A classifier's classes, if they have names.
    labels: &'a [String],
}

impl<'a> From<&'a Checkpoint> for NamedModel<'a> {
    fn from(checkpoint: &'a Checkpoint) -> Self {
        Self { name: &checkpoint.source, model: &checkpoint.model, labels: &checkpoint.labels }
    }
}

impl<'a> NamedModel<'a> {
    pub fn new(name: &'a str, model: &'a Model) -> Self {
        Self { name, model, labels: &[] }
    }

    /// Whether a later model's head answers another question. A vocabulary may have grown, but a classifier must keep
    /// its classes and their names.
    pub(super) fn has_other_head(self, later: Self) -> bool {
        let question = |side: Self| {
            let head = side.model.head.as_ref().ok()?;
            let is_classifier = matches!(head.output, Output::SequenceLabel | Output::TokenLabel);
            Some((head.output, is_classifier.then(|| (head.logits.weight.size(), side.labels))))
        };
        question(self) != question(later)
    }

    /// Refuses a later model of another shape. If the two heads differ, both models get the head of `head_owner`.
    pub(super) fn pair_with(self, later: Self, head_owner: Self) -> Result<ModelPair> {
        ModelPair::new(self.model, later.model, self.has_other_head(later).then_some(head_owner.model))
            .map_err(|error| usage!("{} and {}: {error}", self.name, later.name))
    }

    /// Says in an error which model the measurement failed on.
    pub fn blame(self, error: Error) -> Error {
        match error {
            Error::Failed(cause) => Error::Failed(format!("{}: {cause}", self.name)),
            Error::NotFinite(cause) => Error::NotFinite(format!("{}: {cause}", self.name)),
            other => other,
        }
    }
}
