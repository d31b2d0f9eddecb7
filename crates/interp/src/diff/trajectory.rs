//! A skill, a circuit and the heads, followed through a row of checkpoints that are opened one at a time.

use ndarray::Array3;
use serde::Serialize;

use super::{
    Skill,
    measure::failure_of,
    pairing::{Movement, Pairing, have_like_heads},
};
use crate::{causal::Experiment, circuit::Circuit, prompts::PairSet};
use data::{Result, analysis::PromptEstimate};
use hub::Checkpoint;
use model::{HeadName, Model, Prompt};

/// One head's scores, by name.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HeadValues {
    /// The layer.
    pub layer: usize,
    /// The head.
    pub head: usize,
    /// Its name, which counts from 0.
    pub name: String,
    /// Its head scores on text, or its signatures on chains; null where the inputs have no such token.
    #[serde(flatten)]
    pub scores: serde_json::Map<String, serde_json::Value>,
}

impl HeadValues {
    pub fn new(layer: usize, head: usize, scores: impl Serialize) -> Self {
        let scores = serde_json::json!(scores).as_object().cloned().unwrap_or_default();
        Self { layer, head, name: HeadName::new(layer, head).to_string(), scores }
    }

    /// One of its scores.
    pub fn score(&self, name: &str) -> Option<f64> {
        self.scores.get(name)?.as_f64()
    }
}

/// One checkpoint's attention and head scores.
#[derive(Clone, Debug)]
pub struct Attended {
    /// Every head's scores.
    pub heads: Vec<HeadValues>,
    /// The first input's tokens.
    pub tokens: Vec<String>,
    /// Whether each only frames the input.
    pub special: Vec<bool>,
    /// Its patterns in each layer, `[head, query, key]`.
    pub patterns: Vec<Array3<f32>>,
}

/// [`Checkpoint::attention`], for a [`Trajectory`].
pub fn attended(checkpoint: &Checkpoint, prompts: &[Prompt]) -> Result<Attended> {
    let found = crate::observe::attention(checkpoint, prompts, 1)?;
    let heads = found.heads.iter().map(|row| HeadValues::new(row.layer, row.head, row.scores)).collect();
    Ok(Attended {
        heads,
        tokens: found.shown.labels,
        special: found.shown.special,
        patterns: found.shown.layers,
    })
}

/// The measurements of one checkpoint in a series.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stage {
    /// What it is called.
    pub checkpoint: String,
    /// The skill's measure.
    pub value: PromptEstimate,
    /// The norm of all weights' change since the first checkpoint, over that of the first's.
    pub weight_change: f64,
    /// Whether it was read with the first checkpoint's head, since its own answers another question.
    pub borrowed_head: bool,
    /// The circuit's faithfulness, if one is followed and this checkpoint clearly tells clean from corrupted prompts.
    pub faithfulness: Option<PromptEstimate>,
    /// Every head's scores.
    pub heads: Vec<HeadValues>,
}

/// Measures a series of checkpoints, each against the first.
#[derive(Clone, Copy)]
pub struct Trajectory<'a> {
    first: &'a Model,
    skill: &'a Skill,
    circuit: Option<(&'a Circuit, &'a PairSet)>,
}

impl<'a> Trajectory<'a> {
    /// Follows a skill on from a first checkpoint.
    pub fn new(first: &'a Model, skill: &'a Skill) -> Self {
        Self { first, skill, circuit: None }
    }

    /// Also tests a circuit at each checkpoint, on those of some pairs that did not choose it.
    #[must_use]
    pub fn with_circuit(self, circuit: &'a Circuit, pairs: &'a PairSet) -> Self {
        Self { circuit: Some((circuit, pairs)), ..self }
    }

    /// Measures one checkpoint, which must be of the first one's shape.
    pub fn stage(&self, name: &str, model: &Model, heads: Vec<HeadValues>) -> Result<Stage> {
        self.read(name, model, !have_like_heads(self.first, model), heads)
    }

    /// The same for pretrained models, which also tells classifiers apart by their labels.
    pub fn stage_of(&self, first: &Checkpoint, later: &Checkpoint, heads: Vec<HeadValues>) -> Result<Stage> {
        self.read(&later.source, &later.model, !crate::diff::save::answers_like(first, later), heads)
    }

    fn read(&self, name: &str, model: &Model, borrowed_head: bool, heads: Vec<HeadValues>) -> Result<Stage> {
        let pairing =
            Pairing::new(self.first, model, borrowed_head.then_some(self.first)).map_err(hub::blame(name))?;
        let losses = self.skill.losses(&pairing.later, &self.skill.all()).map_err(failure_of(name))?;
        let tested = self.circuit.map(|(circuit, pairs)| {
            Experiment::new(&pairing.later, pairs, circuit.objective).faithfulness(circuit)
        });
        Ok(Stage {
            checkpoint: name.to_owned(),
            value: self.skill.value(losses.view()),
            weight_change: pairing.movements()?.into_values().sum::<Movement>().relative(),
            borrowed_head,
            faithfulness: tested.transpose()?.flatten().filter(|share| share.low.is_some()),
            heads,
        })
    }
}
