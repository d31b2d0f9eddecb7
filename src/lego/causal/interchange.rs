//! The interchange test: does a clause's state stand for its variable's value, which later clauses build on?

use ndarray::{Array2, Array3};
use serde::Serialize;

use super::{Selection, lens::streams};
use crate::{
    Result,
    causal::Replace,
    lego::{
        engine::predicted,
        inspect::{Inputs, Subject},
        task::Chain,
    },
    model::{Site, convert::to_array},
};

/// The outcome of swapping one clause's state at one depth.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct InterchangeRow {
    /// The clause whose state was swapped.
    pub clause: usize,
    /// The layers that had run; 0 for the embedding.
    pub layer: usize,
    /// How often the later supervised variables get the values that follow from the donor's. A
    /// model that answers, and ignores the swap, scores 0, and guessing on a flip-flop 0.5.
    pub accuracy: f64,
}

/// For each supervised clause but the last, and each depth, puts in that clause's state from a chain with the
/// same letters and order, a walk of its own, and another value for that variable.
pub fn interchange(subject: &Subject<'_>, inputs: usize) -> Result<Vec<InterchangeRow>> {
    let (encoder, config, chains) = (subject.encoder(), subject.config(), subject.test_chains()?);
    let (group, vocabulary, supervised) = (config.story().group, config.vocabulary(), config.task.supervised);
    let mut right = Array2::<f64>::zeros((supervised - 1, config.model.layers + 1));
    for (clause, mut right) in (1..).zip(right.outer_iter_mut()) {
        for range in Inputs::ranges(inputs, config.task.encoding.positions(config.task.length))? {
            let (own, donors): (Vec<Chain>, Vec<Chain>) =
                range.map(|index| chains.interchange_pair(index, clause)).collect::<Result<_>>()?;
            let (batch, donor) = (vocabulary.encode(&own)?, vocabulary.encode(&donors)?);
            let input = encoder.input(&batch)?;
            let mask = Selection { clauses: vec![clause], ..Selection::stream(config) }.mask(
                Site::Embedding,
                &batch,
                1,
            )?;
            let donated = streams(subject, &donor)?;
            for (layer, stream) in streams(subject, &batch)?.into_iter().enumerate() {
                // With injection a clause works its value out afresh in every layer, so the swap is held.
                let held = layer..=if config.model.injection { config.model.layers } else { layer };
                let mut hook = held.fold(Replace::new(), |hook, depth| {
                    hook.masked(Site::stream(depth), mask.shallow_clone(), donated[depth].shallow_clone())
                });
                let logits: Array3<f32> = to_array(&hook.run_from(encoder, &input, (layer, &stream))?)?;
                for ((own, donor), logits) in own.iter().zip(&donors).zip(logits.outer_iter()) {
                    let mut value = donor.values()[clause - 1];
                    for later in clause..supervised {
                        value = group.compose(value, own.factors()[later]);
                        right[layer] += f64::from(predicted(&logits.row(later).to_vec()) == value);
                    }
                }
            }
        }
    }
    let row = |((index, layer), right): ((usize, usize), &f64)| InterchangeRow {
        clause: index + 1,
        layer,
        accuracy: right / (inputs * (supervised - 1 - index)) as f64,
    };
    Ok(right.indexed_iter().map(row).collect())
}
