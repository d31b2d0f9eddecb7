//! What changed between two snapshots of a run: swapped weights, transplanted activations, similarity and the verdict.

use ndarray::s;
use serde::Serialize;
use tch::{Device, Tensor};

use super::{ChainPairs, ablate::scores, lens::lens};
use crate::{inspect::Subject, runs::Run, task::Change};
use data::{Result, analysis::LinearCka, error::require};
use forgetting::{Evidence, Judge, Plan, snapshot_before};
use interp::diff::{Diff, ModuleKind, NamedModel, WeightSwap, transplanted_logits, weight_swaps};
use model::{
    Input, NoHook, Part, Site,
    convert::{to_array, to_tensor},
    gather,
};

/// The later model with some groups of weights put back to their earlier values.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SwapRow {
    /// The groups, joined by `+`; or `nothing`.
    pub restored: String,
    /// The restored groups' share of all parameters.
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
    /// The CKA when each chain is paired with a different chain: what unrelated streams of this size would score.
    pub shuffled_cka: Option<f64>,
    /// How well a fresh probe reads the last supervised variable from the earlier stream.
    pub earlier_probe: f64,
    /// How well a fresh probe reads the same variable from the later stream.
    pub later_probe: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Forgetting {
    /// The swap of fewest parameters that gives an accuracy of 0.9, if any does.
    pub smallest_swap: Option<String>,
    /// Every combination of groups, fewest groups first.
    pub swaps: Vec<SwapRow>,
    pub transplants: Vec<TransplantRow>,
    pub drift: Vec<DriftRow>,
}

const RECOVERED: f64 = 0.9;
/// Half of them choose the verdict's circuit.
const PAIRS: usize = 64;

impl Subject<'_> {
    /// Whether what a later model has lost of this snapshot's test set is erased or hidden. The control defaults to
    /// the snapshot from before that experience in `run`, which is this snapshot's own.
    pub fn verdict_on(
        &self,
        run: &Run,
        later: &Subject<'_>,
        inputs: usize,
        control: Option<&Subject<'_>>,
        plan: Plan<'_>,
    ) -> Result<Evidence> {
        let set = self.about().tested_on;
        // The snapshot may have been deleted, and an import has none.
        let before = snapshot_before(run.snapshots(), set.parse().unwrap_or(1)).filter(|_| control.is_none());
        let own = before.and_then(|snapshot| Subject::at(run, snapshot, Some(&set)).ok());
        let control = control.or(own.as_ref()).map(|control| (control.name(), control.encoder().model()));
        let (names, eval_set) = ([self.name(), later.name()], self.eval_set(inputs)?);
        let diff = Diff::new(
            NamedModel::new(&names[0], self.encoder().model()),
            NamedModel::new(&names[1], later.encoder().model()),
            &eval_set,
        )?;
        let judge = Judge {
            diff: &diff,
            control: control.as_ref().map(|(name, model)| NamedModel::new(name, model)),
            pairs: Some(&|| ChainPairs::new(self, Change::Root, PAIRS.min(inputs)).prompts(self)),
            plan,
        };
        judge.evidence()
    }
}

/// Compares two snapshots of one run on `inputs` chains of their test set.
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

/// The accuracy on the last supervised variable under several conditions. `logits` gives a batch's logits under each.
fn accuracies(
    subject: &Subject<'_>,
    inputs: usize,
    logits: impl Fn(&Input) -> Result<Vec<Tensor>>,
) -> Result<Vec<f64>> {
    let scores = scores(subject, inputs, |_, input, _| logits(input))?;
    Ok(scores.iter().map(|score| score.accuracy()[subject.config().task.supervised - 1]).collect())
}

pub fn swaps(earlier: &Subject<'_>, later: &Subject<'_>, inputs: usize) -> Result<Vec<SwapRow>> {
    // The studies' stored tables spell this group in the plural.
    let name = |&kind: &ModuleKind| if kind == ModuleKind::Embedding { "embeddings" } else { kind.name() };
    let row = |WeightSwap { restored, share, model }| {
        let names = Vec::from_iter(restored.iter().map(name));
        Ok(SwapRow {
            restored: if names.is_empty() { "nothing".to_owned() } else { names.join(" + ") },
            share,
            accuracy: accuracies(later, inputs, |input| Ok(vec![model.forward(input, &mut NoHook)?]))?[0],
        })
    };
    weight_swaps(earlier.encoder().model(), later.encoder().model())?.into_iter().map(row).collect()
}

pub fn transplants(earlier: &Subject<'_>, later: &Subject<'_>, inputs: usize) -> Result<Vec<TransplantRow>> {
    let layers = earlier.config().model.layers;
    let streams = (0..=layers).map(|layer| (format!("stream {layer}"), vec![Site::stream(layer)]));
    let patterns = ("patterns".to_owned(), Site::in_every_layer(Part::Pattern, layers));
    let (names, sites): (Vec<_>, Vec<_>) = streams.chain([patterns]).unzip();
    let mut rows = Vec::new();
    for (direction, donor, recipient) in
        [("earlier into later", earlier, later), ("later into earlier", later, earlier)]
    {
        let found = accuracies(recipient, inputs, |input| {
            transplanted_logits(donor.encoder().model(), recipient.encoder().model(), input, &sites)
        })?;
        rows.extend(names.iter().cloned().zip(found).map(|(site, accuracy)| TransplantRow {
            direction,
            site,
            accuracy,
        }));
    }
    Ok(rows)
}

pub fn drift(earlier: &Subject<'_>, later: &Subject<'_>, inputs: usize) -> Result<Vec<DriftRow>> {
    let config = earlier.config();
    let (width, supervised) = (config.model.width, config.task.supervised);
    let sites = Vec::from_iter((0..=config.model.layers).map(Site::stream));
    let mut cka = vec![LinearCka::new(width, width); sites.len()];
    let mut shuffled = cka.clone();
    for batch in earlier.test_inputs(inputs).batches(config)? {
        let batch = batch?;
        let (input, readouts) = (
            earlier.encoder().input(&batch)?,
            to_tensor(batch.readout.slice(s![.., ..supervised]), Device::Cpu)?,
        );
        let (old, new) = (earlier.encoder().trace(&input, &sites)?, later.encoder().trace(&input, &sites)?);
        let rows = |states: &Tensor| to_array(&states.f_flatten(0, 1)?);
        for depth in 0..sites.len() {
            let (old, new) = (rows(&gather(&old[depth], &readouts)?)?, gather(&new[depth], &readouts)?);
            cka[depth].add(old.view(), rows(&new)?.view())?;
            if batch.inputs() > 1 {
                shuffled[depth].add(old.view(), rows(&new.f_roll(1, 0)?)?.view())?;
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
            cka: cka[a.layer].value(),
            shuffled_cka: shuffled[a.layer].value(),
            earlier_probe: a.probe,
            later_probe: b.probe,
        })
        .collect())
}
