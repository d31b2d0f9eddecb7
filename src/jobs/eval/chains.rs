//! A LEGO snapshot's accuracy at each chain position.

use serde::Serialize;
use serde_json::json;

use super::EvalOptions;
use crate::jobs::{
    AnyModel, Outcome,
    common::text::{grid, heading, number},
};
use data::Result;
use lego::inspect::About;

const CHAINS: usize = 6000;
const RESTRICTED: &str = "Restricted is the accuracy when only the classes of this test set may be chosen.";

/// The lists have one value for each chain position.
#[derive(Debug, Serialize)]
pub struct ChainScores {
    #[serde(flatten)]
    pub about: About,
    /// The number of chains.
    pub inputs: usize,
    pub accuracy: Vec<f64>,
    /// The accuracy of a model that may choose only among the test set's classes.
    pub restricted_accuracy: Vec<f64>,
    /// The accuracy of the best constant guess.
    pub chance: Vec<f64>,
    pub loss: Vec<f64>,
    /// How many of the positions the model was trained on.
    #[serde(skip)]
    pub supervised: usize,
}

pub(super) fn eval(model: AnyModel<'_>, options: &EvalOptions) -> Result<ChainScores> {
    let subject = model.subject(&options.chains)?;
    let inputs = subject.test_inputs(options.inputs.unwrap_or(CHAINS));
    let score = subject.score(&inputs)?;
    let accuracy = score.accuracy();
    Ok(ChainScores {
        about: subject.about(),
        inputs: inputs.count(),
        chance: (1..=accuracy.len()).map(|position| subject.chance_at(position)).collect::<Result<_>>()?,
        accuracy,
        restricted_accuracy: score.restricted_accuracy(),
        loss: score.loss(),
        supervised: subject.config().task.supervised,
    })
}

impl ChainScores {
    pub fn outcome(&self) -> Outcome {
        let row = |index: usize| {
            let is_supervised = if index < self.supervised { "yes" } else { "no" };
            let numbers = [&self.accuracy, &self.restricted_accuracy, &self.chance, &self.loss]
                .map(|values| number(values[index]));
            [&[format!("a{}", index + 1)][..], &numbers, &[is_supervised.to_owned()]].concat()
        };
        let table = grid(
            ["variable", "accuracy", "restricted", "chance", "loss", "supervised"],
            (0..self.accuracy.len()).map(row),
        );
        let inputs = format!("{} chains of test set {}", self.inputs, self.about.tested_on);
        Outcome::new(format!("{}\n{table}\n{RESTRICTED}", heading(&self.about, inputs)), json!(self))
    }
}
