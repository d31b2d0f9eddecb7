//! What changed between two snapshots of a run: swapped weights, transplanted activations and similarity.

use serde::Serialize;
use tch::Tensor;

use super::{
    ablate::scores,
    lens::{at_readouts, lens, streams},
};
use crate::lego::inspect::Subject;
use data::{Result, analysis::LinearCka, error::require, names::named_enum};
use interp::diff::{ModuleKind, pairing::Pairing, swap::Recorded};
use model::{Input, NoHook, Parameter, Part, Site, Weights, convert::to_array};

named_enum! {
    /// A quarter of a model's weights. Each LayerNorm goes with the part before it.
    pub enum WeightGroup as "weight group" {
        /// The embedding tables and any projection.
        Embeddings = "embeddings",
        /// Queries, keys, values and the output map.
        Attention = "attention",
        /// The feed-forward blocks.
        FeedForward = "feed_forward",
        /// The classifier.
        Head = "head",
    }
}

impl WeightGroup {
    fn kind(self) -> ModuleKind {
        match self {
            Self::Embeddings => ModuleKind::Embedding,
            Self::Attention => ModuleKind::Attention,
            Self::FeedForward => ModuleKind::FeedForward,
            Self::Head => ModuleKind::Head,
        }
    }

    fn of(parameter: &str) -> Self {
        match parameter.split('.').collect::<Vec<_>>()[..] {
            ["embedding", ..] => Self::Embeddings,
            ["head", ..] => Self::Head,
            [_, "up" | "down" | "output_norm", ..] => Self::FeedForward,
            _ => Self::Attention,
        }
    }
}

fn parameters_in<'a>(weights: &'a Weights, groups: &'a [WeightGroup]) -> impl Iterator<Item = &'a Parameter> {
    weights.parameters().iter().filter(|parameter| groups.contains(&WeightGroup::of(&parameter.name)))
}

/// `recipient`, with some groups taken from `donor`.
pub fn swap_weights(recipient: &Weights, donor: &Weights, groups: &[WeightGroup]) -> Result<Weights> {
    require!(
        recipient.shape() == donor.shape(),
        "the donor is a model of another shape; use two snapshots of one run"
    );
    let mut mixed = recipient.clone();
    for parameter in parameters_in(donor, groups) {
        mixed.values_mut()[parameter.range.clone()].copy_from_slice(&donor.values()[parameter.range.clone()]);
    }
    Ok(mixed)
}

/// The later model with some groups of weights put back to their earlier values.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SwapRow {
    /// The groups, joined by `+`; or `nothing`.
    pub restored: String,
    /// Their share of all parameters.
    pub share: f64,
    /// The accuracy on the last supervised variable.
    pub accuracy: f64,
}

/// One snapshot run with an activation of the other, on the same input.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TransplantRow {
    /// `earlier into later` or `later into earlier`.
    pub direction: &'static str,
    /// `stream L`, the residual stream after L layers; or `patterns`, the attention of every layer.
    pub site: String,
    /// The accuracy on the last supervised variable.
    pub accuracy: f64,
}

/// The two snapshots' streams at one depth.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DriftRow {
    /// The layers that have run; 0 for the embedding.
    pub layer: usize,
    /// Their linear CKA at the supervised variables' read-outs; `None` if either is constant.
    pub cka: Option<f64>,
    /// The same with each chain set against another one: what unrelated streams of this size would score.
    pub shuffled_cka: Option<f64>,
    /// How well a fresh probe reads the last supervised variable from the earlier stream.
    pub earlier_probe: f64,
    /// The same from the later stream.
    pub later_probe: f64,
}

/// All that [`forgetting`] measures.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Forgetting {
    /// The swap of fewest parameters that gives an accuracy of 0.9, if any does.
    pub smallest_swap: Option<String>,
    /// Every combination of groups, fewest groups first.
    pub swaps: Vec<SwapRow>,
    /// The transplants.
    pub transplants: Vec<TransplantRow>,
    /// The streams' likeness by depth.
    pub drift: Vec<DriftRow>,
}

const RECOVERED: f64 = 0.9;

/// Compares two snapshots of one run on so many chains of their test set.
pub fn forgetting(earlier: &Subject<'_>, later: &Subject<'_>, inputs: usize) -> Result<Forgetting> {
    require!(
        earlier.config() == later.config(),
        "the two snapshots are of different runs; use two of one run"
    );
    require!(
        earlier.about().tested_on == later.about().tested_on,
        "the two snapshots must be measured on one test set"
    );
    let swaps = swaps(earlier, later, inputs)?;
    let smallest =
        swaps.iter().filter(|swap| swap.accuracy >= RECOVERED).min_by(|a, b| a.share.total_cmp(&b.share));
    let transplants = transplants(earlier, later, inputs)?;
    Ok(Forgetting {
        smallest_swap: smallest.map(|swap| swap.restored.clone()),
        transplants,
        drift: drift(earlier, later, inputs)?,
        swaps,
    })
}

/// The accuracy on the last supervised variable, for each of the logits that come of a batch's input.
fn accuracies(
    subject: &Subject<'_>,
    inputs: usize,
    logits: impl Fn(&Input) -> Result<Vec<Tensor>>,
) -> Result<Vec<f64>> {
    let scores = scores(subject, inputs, |_, input, _| logits(input))?;
    Ok(scores.iter().map(|score| score.accuracy()[subject.config().task.supervised - 1]).collect())
}

pub(crate) fn swaps(earlier: &Subject<'_>, later: &Subject<'_>, inputs: usize) -> Result<Vec<SwapRow>> {
    let mut combinations = Vec::from_iter(0u32..1 << WeightGroup::ALL.len());
    combinations.sort_by_key(|bits| bits.count_ones());
    let (pairing, weights) =
        (Pairing::new(earlier.encoder().model(), later.encoder().model(), None)?, later.weights());
    let row = |bits: u32| {
        let groups: Vec<_> =
            WeightGroup::ALL.iter().copied().filter(|&group| bits >> group as u32 & 1 == 1).collect();
        let model = pairing.restored(|module| groups.iter().any(|group| group.kind() == module.part))?;
        let (names, swapped) =
            (Vec::from_iter(groups.iter().map(|group| group.name())), parameters_in(weights, &groups));
        Ok(SwapRow {
            restored: if names.is_empty() { "nothing".to_owned() } else { names.join(" + ") },
            share: swapped.map(|parameter| parameter.range.len()).sum::<usize>() as f64
                / weights.values().len() as f64,
            accuracy: accuracies(later, inputs, |input| Ok(vec![model.forward(input, &mut NoHook)?]))?[0],
        })
    };
    combinations.into_iter().map(row).collect()
}

pub(crate) fn transplants(
    earlier: &Subject<'_>,
    later: &Subject<'_>,
    inputs: usize,
) -> Result<Vec<TransplantRow>> {
    Ok([
        one_way("earlier into later", earlier, later, inputs)?,
        one_way("later into earlier", later, earlier, inputs)?,
    ]
    .concat())
}

fn one_way(
    direction: &'static str,
    donor: &Subject<'_>,
    recipient: &Subject<'_>,
    inputs: usize,
) -> Result<Vec<TransplantRow>> {
    let layers = donor.config().model.layers;
    let streams = (0..=layers).map(|layer| (format!("stream {layer}"), vec![Site::stream(layer)]));
    let (names, moved): (Vec<_>, Vec<_>) =
        streams.chain([("patterns".to_owned(), Site::in_every_layer(Part::Pattern, layers))]).unzip();
    let found = accuracies(recipient, inputs, |input| {
        let [donated, own] = [donor, recipient]
            .map(|subject| Recorded::new(subject.encoder().model(), input, &moved.concat()));
        let (donated, own) = (donated?, own?);
        moved
            .iter()
            .map(|sites| recipient.encoder().model().logits(&own.with_activations(&donated, sites)?))
            .collect()
    })?;
    Ok(names
        .into_iter()
        .zip(found)
        .map(|(site, accuracy)| TransplantRow { direction, site, accuracy })
        .collect())
}

pub(crate) fn drift(earlier: &Subject<'_>, later: &Subject<'_>, inputs: usize) -> Result<Vec<DriftRow>> {
    let config = earlier.config();
    let (width, supervised) = (config.model.width, config.task.supervised);
    let mut likeness = vec![LinearCka::new(width, width); config.model.layers + 1];
    let mut shuffled = likeness.clone();
    for batch in earlier.test_inputs(inputs).batches(config)? {
        let batch = batch?;
        let states = |stream| -> Result<Tensor> {
            Ok(at_readouts(&stream, &batch)?.f_narrow(1, 0, supervised as i64)?)
        };
        let rows = |states: &Tensor| to_array(&states.f_flatten(0, 1)?);
        for (depth, (a, b)) in streams(earlier, &batch)?.into_iter().zip(streams(later, &batch)?).enumerate()
        {
            let (a, b) = (rows(&states(a)?)?, states(b)?);
            likeness[depth].add(a.view(), rows(&b)?.view())?;
            if batch.inputs() > 1 {
                shuffled[depth].add(a.view(), rows(&b.f_roll(1, 0)?)?.view())?;
            }
        }
    }
    let probes = lens(earlier, inputs)?
        .into_iter()
        .zip(lens(later, inputs)?)
        .filter(|(row, _)| row.position == supervised);
    Ok(probes
        .map(|(a, b)| DriftRow {
            layer: a.layer,
            cka: likeness[a.layer].value(),
            shuffled_cka: shuffled[a.layer].value(),
            earlier_probe: a.probe,
            later_probe: b.probe,
        })
        .collect())
}
