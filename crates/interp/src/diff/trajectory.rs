//! A skill, a circuit and the heads, followed through a row of checkpoints that are opened one at a time.

use ndarray::Array3;
use serde::Serialize;

use super::{Accuracies, EvalSet, NamedModel, pairing::WeightChange};
use crate::{
    causal::Experiment,
    circuit::Circuit,
    observe::{Signature, Spans, attention_between_spans},
    prompts::PairSet,
};
use data::{Result, analysis::PromptEstimate};
use hub::Checkpoint;
use model::{HeadName, Prompt};

/// One head's scores, by name.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HeadValues {
    pub layer: usize,
    pub head: usize,
    /// The head's name, which counts from 0.
    pub name: String,
    /// Head scores on text, or signatures on chains; null where the inputs have no such token.
    #[serde(flatten)]
    pub scores: serde_json::Map<String, serde_json::Value>,
}

impl HeadValues {
    pub fn new(layer: usize, head: usize, scores: impl Serialize) -> Self {
        let scores = serde_json::json!(scores).as_object().cloned().unwrap_or_default();
        Self { layer, head, name: HeadName::new(layer, head).to_string(), scores }
    }

    pub fn score(&self, name: &str) -> Option<f64> {
        self.scores.get(name)?.as_f64()
    }
}

/// One checkpoint's attention and head scores.
#[derive(Clone, Debug)]
pub struct Attended {
    pub heads: Vec<HeadValues>,
    /// Whether the model is a decoder.
    pub causal: bool,
    /// False for a model that reads a task's own tokens.
    pub reads_text: bool,
    /// The first input.
    pub text: String,
    /// The first input's tokens.
    pub tokens: Vec<String>,
    /// Whether each token is a special one, such as `[CLS]`.
    pub special: Vec<bool>,
    /// The first input's patterns in each layer, `[head, query, key]`.
    pub patterns: Vec<Array3<f32>>,
}

pub fn attended(
    checkpoint: &Checkpoint,
    inputs: &[(Prompt, Spans)],
    signatures: &[Signature],
) -> Result<Attended> {
    let found = attention_between_spans(checkpoint, inputs, signatures, 1)?;
    let heads = found.heads.iter().map(|row| HeadValues::new(row.layer, row.head, &row.scores)).collect();
    Ok(Attended {
        heads,
        causal: checkpoint.model.is_causal(),
        reads_text: true,
        text: checkpoint.tokenizer.decode(&inputs[0].0.tokens).trim().to_owned(),
        tokens: found.shown.labels,
        special: found.shown.special,
        patterns: found.shown.layers,
    })
}

/// The measurements of one checkpoint in a series.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stage {
    pub checkpoint: String,
    /// The skill's measure.
    pub value: PromptEstimate,
    #[serde(flatten)]
    pub answers: Accuracies,
    /// The norm of the change in all weights since the first checkpoint, divided by the norm of the first's weights.
    pub weight_change: f64,
    /// Whether the checkpoint was read with the first one's head, because its own head answers another question.
    pub borrowed_head: bool,
    /// The circuit's faithfulness, if one is followed and this checkpoint clearly tells clean from corrupted prompts.
    pub faithfulness: Option<PromptEstimate>,
    pub heads: Vec<HeadValues>,
}

/// Measures a series of checkpoints, each against the first.
pub struct Trajectory<'a> {
    pub first: NamedModel<'a>,
    pub eval_set: &'a EvalSet,
    /// A circuit to test at each checkpoint, on those of the pairs that did not choose it.
    pub circuit: Option<(&'a Circuit, &'a PairSet)>,
}

impl Trajectory<'_> {
    /// Measures one checkpoint, which must have the first one's shape. The caller fills in the head scores.
    pub fn stage(&self, later: NamedModel<'_>) -> Result<Stage> {
        let models = self.first.pair_with(later, self.first)?;
        let scores = self.eval_set.score(&models.later).map_err(|error| later.blame(error))?;
        let tested = self.circuit.map(|(circuit, pairs)| {
            Experiment::new(&models.later, pairs, circuit.objective).faithfulness(circuit)
        });
        Ok(Stage {
            checkpoint: later.name.to_owned(),
            value: self.eval_set.value(&scores),
            answers: Accuracies::from(&scores),
            weight_change: models.weight_changes()?.into_values().sum::<WeightChange>().relative(),
            borrowed_head: self.first.has_other_head(later),
            faithfulness: tested.transpose()?.flatten().filter(|share| share.low.is_some()),
            heads: Vec::new(),
        })
    }
}
