//! What the nodes of a dictionary send, and which features get a node. Shapes are as in [`super::batch`]; F counts
//! features.

use std::{cell::OnceCell, collections::BTreeSet};

use tch::{Device, Kind, Tensor};

use super::{
    batch::{Batch, needed_sites},
    dictionary::{DictionaryNodes, FIRST_FEATURE, OTHERS, REMAINDER},
    graph::Graph,
    scores::pass_between,
};
use crate::{causal::Experiment, prompts::Side};
use data::Result;
use model::{Backward, Basis, Detail, Model, Site, View};

/// A feature that jumps at its threshold may have any slope between two runs. Edge scores take at most this one.
const STEEPEST: f64 = 4.0;

/// What a dictionary reads and what it reconstructs, each `[C, B, N, D]`.
pub(super) type Sides = [Tensor; 2];

/// The arithmetic of one dictionary's nodes on one batch.
pub(super) struct Parts<'a> {
    model: &'a Model,
    pub basis: &'a dyn Basis,
    /// The clean run and the corrupted one.
    pub runs: &'a [Sides; 2],
    /// `[F]`: true for the features that have no node of their own.
    is_other: Tensor,
    /// See [`Parts::slopes`].
    slopes: OnceCell<Tensor>,
}

impl<'a> Parts<'a> {
    /// `members` are the [`super::graph::Node::head`] of the nodes.
    pub fn new(batch: &'a Batch<'a>, index: usize, members: &BTreeSet<usize>) -> Result<Self> {
        let (model, basis) = (batch.model, batch.graph.dictionaries[index].basis()?.as_ref());
        let mut is_other = vec![true; basis.size()?];
        members.range(FIRST_FEATURE..).for_each(|head| is_other[head - FIRST_FEATURE] = false);
        let is_other = Tensor::f_from_slice(&is_other)?.f_to_device(model.device())?;
        Ok(Self { model, basis, runs: &batch.dictionaries[index], is_other, slopes: OnceCell::new() })
    }

    /// What the dictionary reads of a node's input. A transcoder's input is the stream before its block.
    pub fn read(&self, input: &Tensor, backward: Backward) -> Result<Tensor> {
        let Site::Detail(layer, Detail::FeedForwardInputNormalized) = self.basis.reads() else {
            return Ok(input.shallow_clone());
        };
        let norm = self.model.block(layer).feed_forward_norm.as_ref();
        norm.map_or_else(|| Ok(input.shallow_clone()), |norm| norm.normalized(input, backward))
    }

    /// What the dictionary reconstructs, given a node's input.
    pub fn written(&self, input: &Tensor, backward: Backward) -> Result<Tensor> {
        if self.basis.reads() == self.basis.writes() {
            return Ok(input.shallow_clone());
        }
        let block = self.model.block(self.basis.writes().layer());
        block.feed_forward.apply(&self.model.feed_forward_input(block, input, backward)?, backward)
    }

    /// `[1, B, N, F]`: how far each activation moves between the two runs, over how far the encoder's input to it moves.
    /// This takes the place of the activation's gradient, which is 0 wherever a feature is off, even if the other
    /// prompt turns it on.
    fn slopes(&self) -> Result<&Tensor> {
        if let Some(slopes) = self.slopes.get() {
            return Ok(slopes);
        }
        let [[clean, _], [corrupted, _]] = self.runs;
        let (high, low) = (self.basis.encode(clean)?, self.basis.encode(corrupted)?);
        let moved = clean.f_sub(corrupted)?.f_matmul(&self.basis.encoder()?.f_tr()?)?;
        let ratio = high.f_sub(&low)?.f_div(&moved)?.f_nan_to_num(0.0, 0.0, 0.0)?.f_clamp(0.0, STEEPEST)?;
        let slopes = ratio.f_masked_fill(&high.f_ne(0)?.f_logical_and(&low.f_ne(0)?)?, 1.0)?;
        Ok(self.slopes.get_or_init(|| slopes))
    }

    /// What a node adds to the site, without the bias. `activations` are those of `read`, with no gradient.
    pub fn output(
        &self,
        member: usize,
        [read, activations]: [&Tensor; 2],
        written: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let slopes = read.requires_grad().then(|| self.slopes()).transpose()?;
        let features = if member >= FIRST_FEATURE {
            Tensor::f_from_slice(&[(member - FIRST_FEATURE) as i64])?.f_to_device(read.device())?
        } else {
            let is_anywhere = |values: &Tensor| values.f_ne(0)?.f_flatten(0, 2)?.f_any_dim(0, false);
            let is_used = slopes.into_iter().try_fold(is_anywhere(activations)?, |is_used, slopes| {
                is_used.f_logical_or(&is_anywhere(slopes)?)
            })?;
            let is_used = if member == OTHERS { is_used.f_logical_and(&self.is_other)? } else { is_used };
            is_used.f_nonzero()?.f_squeeze_dim(1)?
        };
        let mut amounts = activations.f_index_select(3, &features)?;
        if let Some(slopes) = slopes {
            let rows = self.basis.encoder()?.f_index_select(0, &features)?;
            let zero = read.f_sub(&read.f_detach()?)?.f_matmul(&rows.f_tr()?)?;
            amounts = amounts.f_addcmul(&slopes.f_index_select(3, &features)?, &zero)?;
        }
        let sum = amounts.f_matmul(&self.basis.decoder()?.f_index_select(0, &features)?)?;
        Ok(if member == REMAINDER { written()?.f_sub(&sum)?.f_sub(&self.basis.bias()?)? } else { sum })
    }
}

/// `[1, B, N, node, D]`: each of a dictionary's nodes' clean output minus its corrupted one.
pub(super) fn differences(batch: &Batch<'_>, index: usize) -> Result<Tensor> {
    let members = BTreeSet::from_iter(batch.graph.dictionaries[index].members());
    let parts = Parts::new(batch, index, &members)?;
    let outputs = |[read, written]: &Sides| {
        let activations = parts.basis.encode(read)?;
        let output =
            |&member: &usize| parts.output(member, [read, &activations], || Ok(written.shallow_clone()));
        Result::Ok(Tensor::f_stack(&members.iter().map(output).collect::<Result<Vec<_>>>()?, 3)?)
    };
    Ok(outputs(&parts.runs[0])?.f_sub(&outputs(&parts.runs[1])?)?)
}

impl Experiment<'_> {
    /// Gives nodes to the `count` features whose change between the runs does most to the objective by RelP's estimate.
    pub(super) fn add_strongest_features(&self, graph: &mut Graph, count: usize) -> Result<()> {
        let mut totals = Vec::from_iter(graph.dictionaries.iter().map(|_| Tensor::from(0.0)));
        if totals.is_empty() {
            return Ok(());
        }
        for chunk in self.chunks(&needed_sites(self.model, graph), self.scoring_tokens(graph)? / 2) {
            let batch = Batch::new(self.model, graph, &chunk?.1, self.objective)?;
            let (pass, objective) = pass_between(&batch, &[0.5], Backward::Relevance)?;
            let gradients = Tensor::f_run_backward(&[objective], &pass.reconstructed, false, false)?;
            for (index, (total, gradient)) in totals.iter_mut().zip(gradients).enumerate() {
                let (basis, [[clean, _], [corrupted, _]]) =
                    (graph.dictionaries[index].basis()?, &batch.dictionaries[index]);
                let change = basis.encode(clean)?.f_sub(&basis.encode(corrupted)?)?;
                let products = change.f_mul(&View::Features(basis.clone()).gradient(&gradient)?)?;
                let sums = products.f_flatten(0, 2)?.f_sum_dim_intlist(0, false, Kind::Double)?;
                *total = total.f_add(&sums.f_to_device(Device::Cpu)?)?;
            }
        }
        let mut ranked = Vec::new();
        for (index, total) in totals.into_iter().enumerate() {
            let sizes = Vec::<f64>::try_from(total.f_abs()?)?.into_iter().enumerate();
            ranked
                .extend(sizes.filter(|&(_, size)| size > 0.0).map(|(feature, size)| (size, index, feature)));
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, index, feature) in ranked.into_iter().take(count) {
            graph.dictionaries[index].features.push(feature);
        }
        graph.dictionaries.iter_mut().for_each(|dictionary| dictionary.features.sort_unstable());
        Ok(())
    }

    /// For each dictionary, the features that differ between the two prompts of some pair. Random circuits draw from
    /// these, since a feature that is always off would be too easy to beat.
    pub(super) fn changing_features(&self, dictionaries: &[DictionaryNodes]) -> Result<Vec<BTreeSet<usize>>> {
        let views = dictionaries.iter().map(|dictionary| Ok(View::Features(dictionary.basis()?.clone())));
        let views = views.collect::<Result<Vec<_>>>()?;
        let (sites, mut found) =
            (Vec::from_iter(views.iter().flat_map(View::sites)), vec![BTreeSet::new(); views.len()]);
        if views.is_empty() {
            return Ok(found);
        }
        for chunk in self.chunks(&sites, self.batch_tokens) {
            let (_, chunk) = chunk?;
            let is_real =
                model::convert::to_tensor(chunk.prompts.mask.view(), self.model.device())?.f_unsqueeze(2)?;
            for (view, found) in views.iter().zip(&mut found) {
                let corrupted = view.values(|site| chunk.incoming(Side::Clean, site))?;
                let differs = corrupted.f_ne_tensor(&chunk.runs[0].values(view)?)?.f_logical_and(&is_real)?;
                let features = differs.f_flatten(0, 1)?.f_any_dim(0, false)?.f_nonzero()?.f_squeeze_dim(1)?;
                found.extend(
                    Vec::<i64>::try_from(features.f_to_device(Device::Cpu)?)?
                        .into_iter()
                        .map(|index| index as usize),
                );
            }
        }
        Ok(found)
    }
}
