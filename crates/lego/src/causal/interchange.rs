//! The interchange test: does a clause's state stand for its variable's value, which later clauses build on?

use ndarray::{Array3, Axis};
use serde::Serialize;

use super::{Selection, lens::streams};
use crate::{
    inspect::{Inputs, Subject},
    task::Chain,
};
use data::{Result, analysis::Estimate};
use interp::causal::Replace;
use model::{Site, convert::to_array};
use train::engine::predicted;

/// The outcome of swapping one clause's state at one depth.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct InterchangeRow {
    /// The clause whose state was swapped.
    pub clause: usize,
    /// The layers that had run; 0 for the embedding.
    pub layer: usize,
    /// How often the later supervised variables get the values that follow from the swapped-in one. Read it
    /// beside `chance`: a swap that merely confuses the model scores 0.5 on a flip-flop.
    pub accuracy: f64,
    /// How often they get those same values from a control swap, which leaves the variable's value as it was.
    pub chance: f64,
    /// `accuracy` minus `chance`: 1 if the state carries the value onward, and 0 if the model ignores the swap
    /// or is confused by it.
    pub transfer: f64,
    /// The ends of the transfer's 95% interval over chains.
    pub low: f64,
    pub high: f64,
}

impl InterchangeRow {
    pub(super) fn estimate(&self) -> Estimate {
        Estimate { value: self.transfer, low: self.low, high: self.high }
    }
}

/// For each supervised clause but the last, and each depth, puts in that clause's state from a chain with the
/// same letters and order and a walk of its own: once with another value for that variable, and once, as the
/// control, with the same value.
pub fn interchange(subject: &Subject<'_>, inputs: usize) -> Result<Vec<InterchangeRow>> {
    let supervised = subject.config().task.supervised;
    let mut rows = Vec::new();
    for clause in 1..supervised {
        let answers = (inputs * (supervised - clause)) as f64;
        for (layer, counts) in followed(subject, clause, inputs)?.into_iter().enumerate() {
            let [swap, control] = counts.map(|count| Estimate::share(count as f64 / answers, inputs));
            let Estimate { value: transfer, low, high } = swap.minus(control);
            let (accuracy, chance) = (swap.value, control.value);
            rows.push(InterchangeRow { clause, layer, accuracy, chance, transfer, low, high });
        }
    }
    Ok(rows)
}

/// At each depth, how many later answers are those that follow from the donor's value: after the swap, and
/// after its control.
fn followed(subject: &Subject<'_>, clause: usize, inputs: usize) -> Result<Vec<[usize; 2]>> {
    let (encoder, config, chains) = (subject.encoder(), subject.config(), subject.test_chains()?);
    let (group, vocabulary, layers) = (config.story().group, config.vocabulary(), config.model.layers);
    let mut counts = vec![[0; 2]; layers + 1];
    for range in Inputs::ranges(inputs, config.task.encoding.positions(config.task.length))? {
        let (own, donors): (Vec<Chain>, Vec<Chain>) =
            range.clone().map(|index| chains.interchange_pair(index, clause)).collect::<Result<_>>()?;
        let controls = Vec::from_iter(
            range.zip(&own).map(|(index, own)| chains.interchange_control(index, own, clause)),
        );
        let batch = vocabulary.encode(&own)?;
        let (input, own_streams) = (encoder.input(&batch)?, streams(subject, &batch)?);
        let selection = Selection { clauses: vec![clause], ..Selection::stream(config) };
        let mask = selection.mask(Site::Embedding, &batch, 1)?;
        for (condition, source) in [&donors, &controls].into_iter().enumerate() {
            let donated = streams(subject, &vocabulary.encode(source)?)?;
            for (layer, stream) in own_streams.iter().enumerate() {
                // With injection a clause works its value out afresh in every layer, so the swap is held.
                let held = layer..=if config.model.injection { layers } else { layer };
                let mut hook = held.fold(Replace::new(), |hook, depth| {
                    hook.masked(Site::stream(depth), mask.shallow_clone(), donated[depth].shallow_clone())
                });
                let logits: Array3<f32> = to_array(&hook.run_from(encoder, &input, (layer, stream))?)?;
                for ((own, donor), logits) in own.iter().zip(&donors).zip(logits.axis_iter(Axis(0))) {
                    let mut value = donor.values()[clause - 1];
                    for later in clause..config.task.supervised {
                        value = group.compose(value, own.factors()[later]);
                        counts[layer][condition] +=
                            usize::from(predicted(&logits.row(later).to_vec()) == value);
                    }
                }
            }
        }
    }
    Ok(counts)
}
