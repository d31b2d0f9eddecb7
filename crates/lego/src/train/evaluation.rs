//! The measurements after each epoch.

use super::EpochReport;
use crate::{config::Config, inspect::Inputs, signatures::AttentionSummary, task::Batch};
use data::Result;
use train::{Score, engine::Engine};

/// Scores the first `task.test_chains` of a test set, and sums attention over the first `record.inputs`.
pub(super) fn evaluate(engine: &mut dyn Engine, config: &Config, set: &str) -> Result<EpochReport> {
    let (scored, traced) = (config.task.test_chains, config.record.inputs);
    let empty = AttentionSummary::new(config.task.encoding, config.task.length, config.model.heads)
        .causal(config.model.causal);
    let (mut score, mut attention) =
        (Score::among(config.answer_classes(set)?), vec![empty; config.model.layers]);
    let mut first = 0;
    for batch in Inputs::test(config, set, scored.max(traced)).batches(config)? {
        let batch = batch?;
        // Cut where the shorter count ends, so that each piece is wanted whole or not at all.
        let cut = scored.min(traced).saturating_sub(first).min(batch.inputs());
        for piece in [0..cut, cut..batch.inputs()].into_iter().filter(|piece| !piece.is_empty()) {
            let piece: Batch = batch.select(&Vec::from_iter(piece));
            let prediction = engine.predict(&piece.for_engine(), first < traced)?;
            if first < scored {
                score.add(prediction.logits.view(), &piece.labels);
            }
            attention
                .iter_mut()
                .zip(&prediction.patterns)
                .try_for_each(|(sums, layer)| sums.add(layer.view(), &piece))?;
            first += piece.inputs();
        }
    }
    Ok(EpochReport { tested_on: set.to_owned(), score, attention })
}
