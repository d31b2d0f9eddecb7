//! An interchange test of routes: from which clause's states does the last supervised clause take the root's value?

use std::collections::BTreeMap;

use ndarray::Array3;
use serde::Serialize;

use super::{Selection, lens::streams};
use crate::{
    inspect::{Inputs, Subject},
    task::{Chain, Change},
};
use data::Result;
use interp::causal::Replace;
use model::{Site, convert::to_array};
use train::engine::predicted;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct CarrierRow {
    /// The clause whose states come from the chain with another root. `none` is no clause, and `all` is every clause
    /// before the last supervised one.
    pub carrier: String,
    /// The relations of clause 2 and those after it, up to the last supervised one.
    pub relations: String,
    /// The number of chains that have those relations.
    pub chains: usize,
    /// The share of those chains that get the answer of the chain with another root.
    pub followed: f64,
}

/// Only the last supervised clause is computed. Every other clause is fixed, at every depth, to its states in the
/// original chain, except the carrier, which gets its states from the same chain with another root.
pub(crate) fn carriers(subject: &Subject<'_>, inputs: usize) -> Result<Vec<CarrierRow>> {
    let (encoder, config, chains) = (subject.encoder(), subject.config(), subject.test_chains()?);
    let (target, group, vocabulary) = (config.task.supervised, config.story().group, config.vocabulary());
    let mut conditions = Vec::from_iter((1..target).map(|clause| (clause.to_string(), vec![clause])));
    conditions.extend([("none".to_owned(), Vec::new()), ("all".to_owned(), (1..target).collect())]);
    let mut counts = BTreeMap::<_, [usize; 2]>::new();
    for range in Inputs::ranges(inputs, config.task.encoding.positions(config.task.length))? {
        let (own, others): (Vec<Chain>, Vec<Chain>) =
            range.map(|index| chains.pair(index, Change::Root, 1)).collect::<Result<_>>()?;
        let batch = vocabulary.encode(&own)?;
        let (input, own_streams) = (encoder.input(&batch)?, streams(subject, &batch)?);
        let donated = streams(subject, &vocabulary.encode(&others)?)?;
        let mask = |clauses: &[usize]| {
            Selection { clauses: clauses.to_vec(), ..Selection::stream(config) }.mask(
                Site::Embedding,
                &batch,
                1,
            )
        };
        let is_held = mask(&[target])?.f_logical_not()?;
        for (condition, (_, clauses)) in conditions.iter().enumerate() {
            // An empty list of clauses would select all of them.
            let is_carrier = mask(clauses)?.f_logical_and(&(!clauses.is_empty()).into())?;
            let mut hook = Replace::new();
            for (depth, (own, donated)) in own_streams.iter().zip(&donated).enumerate() {
                hook = hook.masked(
                    Site::stream(depth),
                    is_held.shallow_clone(),
                    donated.f_where_self(&is_carrier, own)?,
                );
            }
            let logits: Array3<f32> = to_array(&hook.run(encoder, &input)?)?;
            for (other, logits) in others.iter().zip(logits.outer_iter()) {
                let [all, followed] =
                    counts.entry((condition, other.factors()[1..target].to_vec())).or_default();
                *all += 1;
                *followed +=
                    usize::from(predicted(&logits.row(target - 1).to_vec()) == other.values()[target - 1]);
            }
        }
    }
    let row = |((condition, relations), [chains, followed]): ((usize, Vec<_>), [usize; 2])| CarrierRow {
        carrier: conditions[condition].0.clone(),
        relations: Vec::from_iter(relations.into_iter().map(|relation| group.name(relation))).join(" "),
        chains,
        followed: followed as f64 / chains as f64,
    };
    Ok(counts.into_iter().map(row).collect())
}
