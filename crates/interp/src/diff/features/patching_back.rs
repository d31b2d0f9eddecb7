//! Patching units of the earlier model into the later one. Half of the inputs choose the units, and the other half
//! score them. Neurons and the site's own coordinates are chosen in the same way as features.

use ndarray::Array3;
use rand::seq::IndexedRandom;
use serde::Serialize;
use tch::{Kind, Tensor};

use super::{
    Bases, Change, FeatureChange,
    paired_pass::{PairedPass, Patch, neuron_layers},
};
use crate::diff::{Diff, Metric, Scores, gap::Gap};
use data::{
    Error, Result,
    analysis::PromptEstimate,
    names::named_enum,
    random::{Purpose, stream},
};
use model::convert::{to_tensor, to_vec};

/// The gradient is averaged over this many points between the later and the earlier values (integrated gradients).
/// At the later model alone, a forgotten answer's gradient says little of what brings the answer back.
const STEPS: usize = 4;
/// How many units are patched together.
const COUNTS: [usize; 6] = [1, 4, 16, 64, 256, 1024];

named_enum! {
    /// The units that a row patches back.
    pub enum Patched as "units" {
        /// Those with the largest attribution, like the next two.
        Features = "features",
        Neurons = "neurons",
        Coordinates = "coordinates",
        /// A new draw for each input, from the features that are active in either model.
        RandomFeatures = "random features",
        Turned = "turned features",
        Silenced = "silenced features",
        Strengthened = "strengthened features",
        Moved = "moved features",
        AllFeatures = "all features",
        Remainder = "remainder",
        AllNeurons = "all neurons",
        WholeSite = "whole site",
    }
}

/// The later model with some units patched back, on the held-out inputs.
#[derive(Clone, Debug, Serialize)]
pub struct PatchedRow {
    pub patched: Patched,
    pub units: Option<usize>,
    /// The share of the lost loss that comes back.
    pub recovery: Option<PromptEstimate>,
    pub accuracy: Option<PromptEstimate>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PatchingBack {
    pub choosing_inputs: usize,
    pub held_out_inputs: usize,
    /// Of the untouched models, on the held-out inputs.
    pub accuracy_before: Option<PromptEstimate>,
    pub accuracy_after: Option<PromptEstimate>,
    /// The first and the last layer whose neurons were patched, from 0.
    pub neuron_layers: [usize; 2],
    /// The same numbers of features, neurons, coordinates and random features.
    pub by_count: Vec<PatchedRow>,
    pub groups: Vec<PatchedRow>,
    /// For each count, the features' recovery minus the neurons', with a paired interval.
    pub lead_over_neurons: Vec<(usize, PromptEstimate)>,
}

/// How to make a patch of one kind of units.
type Family = fn(Tensor) -> Patch;
const FAMILIES: [(Patched, Family); 3] = [
    (Patched::Features, Patch::Features),
    (Patched::Neurons, Patch::Neurons),
    (Patched::Coordinates, Patch::Coordinates),
];

/// The units of one patched pass.
enum Selection {
    /// Some units of one of [`FAMILIES`], by its index.
    Units(usize, Vec<usize>),
    RandomFeatures(usize),
    Remainder,
    WholeSite,
}

impl Diff<'_> {
    /// Also gives each feature its attribution, puts the features in that order, and tests the first `top` alone.
    pub(super) fn patch_back(
        &self,
        bases: Bases<'_>,
        [choosing, held_out]: &[Gap; 2],
        features: &mut [FeatureChange],
        top: usize,
    ) -> Result<PatchingBack> {
        let (layers, (count, width)) = (neuron_layers(bases[0].writes()), bases[0].decoder()?.size2()?);
        let sizes = [count as usize, layers.clone().count() * self.later().neurons(), width as usize];
        let attributions = self.attributions(bases, choosing, sizes)?;
        let of_features = |row: &FeatureChange| attributions[0][row.feature];
        features.sort_by(|a, b| of_features(b).total_cmp(&of_features(a)));
        let rankings = attributions.each_ref().map(|all| {
            let mut order = Vec::from_iter(0..all.len());
            order.sort_by(|&a, &b| all[b].total_cmp(&all[a]));
            order
        });

        let mut planned = Vec::new();
        for count in COUNTS.into_iter().filter(|&count| count <= features.len()) {
            for (family, ranking) in rankings.iter().enumerate().filter(|(_, ranking)| count <= ranking.len())
            {
                planned.push((FAMILIES[family].0, Selection::Units(family, ranking[..count].to_vec())));
            }
            planned.push((Patched::RandomFeatures, Selection::RandomFeatures(count)));
        }
        // The held-out inputs must have no say in which features form a group.
        let (counted_rows, (labelled, _)) = (planned.len(), self.changes(bases, choosing)?);
        for (patched, change) in [
            (Patched::Turned, Change::Turned),
            (Patched::Silenced, Change::Silenced),
            (Patched::Strengthened, Change::Strengthened),
            (Patched::Moved, Change::Moved),
        ] {
            let units =
                Vec::from_iter(labelled.iter().filter(|row| row.change == change).map(|row| row.feature));
            planned.extend((!units.is_empty()).then_some((patched, Selection::Units(0, units))));
        }
        let active = Vec::from_iter(features.iter().map(|row| row.feature));
        planned.extend([
            (Patched::AllFeatures, Selection::Units(0, active.clone())),
            (Patched::Remainder, Selection::Remainder),
            (Patched::AllNeurons, Selection::Units(1, (0..sizes[1]).collect())),
            (Patched::WholeSite, Selection::WholeSite),
        ]);
        let alone =
            Vec::from_iter(active.iter().take(top).map(|&feature| Selection::Units(0, vec![feature])));
        let selections = Vec::from_iter(planned.iter().map(|(_, selection)| selection).chain(&alone));
        let scores = self.score_selections(bases, held_out, &selections, sizes, &active)?;

        for (index, row) in features.iter_mut().enumerate() {
            row.attribution = Some(attributions[0][row.feature]);
            row.recovery =
                scores.get(planned.len() + index).and_then(|scores| held_out.closed_by(scores, Metric::Loss));
        }
        let row = |((patched, selection), scores): (&(Patched, Selection), &Scores)| PatchedRow {
            patched: *patched,
            units: match selection {
                Selection::Units(_, units) => Some(units.len()),
                Selection::RandomFeatures(count) => Some(*count),
                Selection::Remainder | Selection::WholeSite => None,
            },
            recovery: held_out.closed_by(scores, Metric::Loss),
            accuracy: scores.mean(Metric::Accuracy),
        };
        let mut by_count = Vec::from_iter(planned.iter().zip(&scores).map(row));
        let groups = by_count.split_off(counted_rows);
        // The neurons of a count follow its features.
        let neurons = by_count.iter().enumerate().filter(|(_, row)| row.patched == Patched::Neurons);
        let lead = |(index, row): (usize, &PatchedRow)| {
            Some((row.units?, held_out.lead(&scores[index - 1], &scores[index], Metric::Loss)?))
        };
        Ok(PatchingBack {
            choosing_inputs: choosing.eval_set.inputs(),
            held_out_inputs: held_out.eval_set.inputs(),
            accuracy_before: held_out.better.mean(Metric::Accuracy),
            accuracy_after: held_out.worse.mean(Metric::Accuracy),
            neuron_layers: [layers.start() - 1, layers.end() - 1],
            lead_over_neurons: neurons.filter_map(lead).collect(),
            by_count,
            groups,
        })
    }

    /// For each of [`FAMILIES`], each unit's estimated share of the lost loss.
    fn attributions(&self, bases: Bases<'_>, choosing: &Gap, sizes: [usize; 3]) -> Result<[Vec<f64>; 3]> {
        let (eval_set, models) = (&choosing.eval_set, [self.before.model, self.later()]);
        let lost = choosing.worse.sum(Metric::Loss) - choosing.better.sum(Metric::Loss);
        let (mut sums, mut done) = (sizes.map(|size| vec![0.0; size]), 0);
        for batch in self.feature_batches(eval_set, bases)? {
            let batch = batch?;
            let pass = PairedPass::new(models, bases, &batch, true)?;
            for (sums, (_, family)) in sums.iter_mut().zip(FAMILIES) {
                for step in 0..STEPS {
                    let share = (step as f64 + 0.5) / STEPS as f64;
                    let shares =
                        Tensor::f_full([sums.len() as i64], share, (Kind::Float, models[1].device()))?;
                    let shares = shares.f_set_requires_grad(true)?;
                    let loss = pass.loss(eval_set, &pass.run(&family(shares.shallow_clone()))?)?;
                    let slopes = to_vec(&Tensor::f_run_backward(&[loss], &[&shares], false, false)?[0])?;
                    sums.iter_mut()
                        .zip(slopes)
                        .for_each(|(sum, slope)| *sum -= f64::from(slope) / STEPS as f64 / lost);
                }
            }
            done += batch.indices.len();
            (self.progress)(0.1 + 0.4 * done as f64 / eval_set.inputs() as f64);
        }
        if sums.iter().flatten().any(|sum| !sum.is_finite()) {
            return Err(Error::Failed(format!(
                "the gradient of the {} is not finite, so no feature can be ranked; choose other inputs or another objective",
                eval_set.measure
            )));
        }
        Ok(sums)
    }

    fn score_selections(
        &self,
        bases: Bases<'_>,
        Gap { eval_set, .. }: &Gap,
        selections: &[&Selection],
        sizes: [usize; 3],
        active: &[usize],
    ) -> Result<Vec<Scores>> {
        let models = [self.before.model, self.later()];
        let shares = |size: usize, rows: &[Vec<usize>]| {
            let mut shares = Array3::<f32>::zeros((rows.len(), 1, size));
            for (row, units) in rows.iter().enumerate() {
                units.iter().for_each(|&unit| shares[[row, 0, unit]] = 1.0);
            }
            to_tensor(shares.view(), models[1].device())
        };
        // A draw must not depend on the order of the features, which follows the attribution.
        let mut active = active.to_vec();
        active.sort_unstable();
        let (mut scores, mut done) = (vec![Scores::empty(eval_set.inputs()); selections.len()], 0);
        for batch in self.feature_batches(eval_set, bases)? {
            let batch = batch?;
            let pass = PairedPass::new(models, bases, &batch, true)?;
            for (selection, scores) in selections.iter().zip(&mut scores) {
                let patch = match selection {
                    Selection::Units(family, units) => {
                        FAMILIES[*family].1(shares(sizes[*family], std::slice::from_ref(units))?)
                    }
                    Selection::RandomFeatures(count) => {
                        let draw = |&input: &usize| {
                            let mut random =
                                stream(0, Purpose::RandomFeatures, [input as u64, *count as u64]);
                            active.sample(&mut random, *count).copied().collect()
                        };
                        Patch::Features(shares(sizes[0], &Vec::from_iter(batch.indices.iter().map(draw)))?)
                    }
                    Selection::Remainder => Patch::Remainder,
                    Selection::WholeSite => Patch::WholeSite,
                };
                batch.record(models[1], &pass.run(&patch)?, scores)?;
                done += batch.indices.len();
                (self.progress)(0.5 + 0.5 * done as f64 / (selections.len() * eval_set.inputs()) as f64);
            }
        }
        Ok(scores)
    }
}
