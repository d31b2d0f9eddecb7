//! Where each variable's value first exists, and where its information comes from.

use ndarray::{Array4, Axis};
use serde::Serialize;
use tch::{Device, Tensor};

use super::Selection;
use crate::{
    inspect::{Inputs, Score, Subject},
    signatures::AttentionSummary,
    task::{Batch, Dataset, Split},
};
use data::{Result, analysis};
use interp::{causal::Replace, probe::RidgeProbes};
use model::{
    Part, Site,
    convert::{to_array, to_tensor},
};

/// A variable counts as solved from the first layer at which a probe reads it this well.
const SOLVED: f64 = 0.9;
/// Probes are fitted on this many chains for each unit of the stream.
const CHAINS_PER_UNIT: usize = 16;

/// How well one variable can be read from the stream at one depth, on held-out chains.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LensRow {
    /// The layers that have run; 0 for the embedding.
    pub layer: usize,
    /// The variable's chain position.
    pub position: usize,
    /// The accuracy of the model's own classifier.
    pub logit_lens: f64,
    /// The accuracy of a linear probe that was fitted on training chains.
    pub probe: f64,
    /// The accuracy of the same probe fitted on shuffled labels.
    pub shuffled_probe: f64,
}

/// The stream at every depth.
pub(super) fn streams(subject: &Subject<'_>, batch: &Batch) -> Result<Vec<Tensor>> {
    subject.encoder().trace(&subject.encoder().input(batch)?, &Selection::stream(subject.config()).sites)
}

/// A stream at the read-out positions, `[input, chain position, width]`.
fn at_readouts(stream: &Tensor, batch: &Batch) -> Result<Tensor> {
    let index = to_tensor(batch.readout.view(), Device::Cpu)?.f_unsqueeze(2)?;
    Ok(stream.f_gather(1, &index.f_expand([-1, -1, stream.size3()?.2], false)?, false)?)
}

/// The logit lens and linear probes at every depth and chain position, scored on `inputs` test chains.
pub fn lens(subject: &Subject<'_>, inputs: usize) -> Result<Vec<LensRow>> {
    let (encoder, config) = (subject.encoder(), subject.config());
    let (story, layers, tests) =
        (config.story(), config.model.layers, subject.test_inputs(inputs).batches(config)?);
    let classes = story.group.order() as i64;
    let training = Dataset::new(
        &story,
        &story.test_set(&subject.about().tested_on)?.graph,
        Split::Train,
        config.seed,
        config.task.length,
    )?;
    let mut probes: Vec<_> = (0..=layers).map(|_| RidgeProbes::default()).collect();
    for range in Inputs::ranges(
        CHAINS_PER_UNIT * config.model.width.max(64),
        config.task.encoding.positions(config.task.length),
    )? {
        let batch = config.vocabulary().encode(&training.chains(range))?;
        // The chains are independent, so giving each its neighbour's labels shuffles them.
        let labels = to_tensor(batch.labels.view(), Device::Cpu)?.f_one_hot(classes)?;
        let targets = Tensor::f_cat(&[&labels, &labels.f_roll(1, 0)?], 2)?;
        probes
            .iter_mut()
            .zip(streams(subject, &batch)?)
            .try_for_each(|(probes, stream)| probes.add(&at_readouts(&stream, &batch)?, &targets))?;
    }
    let probes = probes.iter().map(RidgeProbes::fit).collect::<Result<Vec<_>>>()?;

    let mut scores = vec![[(); 3].map(|()| Score::default()); layers + 1];
    for batch in tests {
        let batch = batch?;
        for ((stream, probes), scores) in streams(subject, &batch)?.iter().zip(&probes).zip(&mut scores) {
            let own = Replace::new().run_from(encoder, &encoder.input(&batch)?, (layers, stream))?;
            let probed = probes.predict(&at_readouts(stream, &batch)?)?.f_chunk(2, 2)?;
            for (score, logits) in scores.iter_mut().zip([&own].into_iter().chain(&probed)) {
                score.add(to_array(logits)?.view(), &batch.labels);
            }
        }
    }
    let rows = |(layer, scores): (usize, [Score; 3])| {
        let [lens, probe, shuffled] = scores.map(|score| score.accuracy());
        (0..lens.len()).map(move |at| LensRow {
            layer,
            position: at + 1,
            logit_lens: lens[at],
            probe: probe[at],
            shuffled_probe: shuffled[at],
        })
    };
    Ok(scores.into_iter().enumerate().flat_map(rows).collect())
}

/// For each variable from a1 on, the first depth at which its probe reaches 0.9, if any does.
pub fn solved_layers(lens: &[LensRow]) -> Vec<Option<usize>> {
    let first = |position| {
        lens.iter().filter(|row| row.position == position && row.probe >= SOLVED).map(|row| row.layer).min()
    };
    (1..=lens.iter().map(|row| row.position).max().unwrap_or(0)).map(first).collect()
}

/// Attention rollout (Abnar and Zuidema, 2020): the product over layers of half the identity and half the
/// mean pattern of the heads. It is returned as if it were one head's attention.
pub fn rollout(subject: &Subject<'_>, inputs: usize) -> Result<AttentionSummary> {
    let (encoder, config) = (subject.encoder(), subject.config());
    let mut summary =
        AttentionSummary::new(config.task.encoding, config.task.length, 1).causal(config.model.causal);
    for batch in subject.test_inputs(inputs).batches(config)? {
        let batch = batch?;
        let patterns = encoder
            .trace(&encoder.input(&batch)?, &Site::in_every_layer(Part::Pattern, config.model.layers))?;
        let layers = patterns.iter().map(to_array).collect::<Result<Vec<Array4<f32>>>>()?;
        let mut flows = Array4::zeros((batch.inputs(), 1, batch.positions(), batch.positions()));
        for (input, mut flow) in flows.outer_iter_mut().enumerate() {
            flow.assign(&analysis::rollout(
                batch.positions(),
                layers.iter().map(|layer| layer.index_axis(Axis(0), input)),
            ));
        }
        summary.add(flows.view(), &batch)?;
    }
    Ok(summary)
}
