//! A forward pass whose activations are cached, so that a patched pass computes only what the patch changes.

use std::collections::BTreeMap;

use tch::{Device, Kind, Tensor};

use super::{Replace, cells::Cells, objective::Scorer};
use data::Result;
use model::{
    Backward, Detail, Hook, HookChain, Input, Model, NoHook, Part, Pass, Recorder, Reuse, Site, View,
};

/// Patches are batched up to this many positions, which makes the matrix products large and keeps them in cache.
const CPU_ROWS: usize = 1024;

/// A forward pass, with the activations that were asked for.
pub struct CachedPass<'a> {
    model: &'a Model,
    input: Input,
    /// What every pass adds to the token embeddings.
    noise: Option<Tensor>,
    pub activations: Recorder,
    /// The final states at the read-outs.
    pub states: Tensor,
}

/// Whether a patch's effect spreads through the whole model, or only down the residual stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Total,
    Direct,
}

/// The sites that a [`CachedPass`] must keep for any of `patched` to be patched.
pub fn needed_sites(model: &Model, patched: &[Site], reach: Reach) -> Vec<Site> {
    Reuse::needs(patched, model.layers(), model.can_skip_prefix(), reach == Reach::Direct)
}

impl<'a> CachedPass<'a> {
    pub fn new(model: &'a Model, input: Input, noise: Option<Tensor>, sites: &[Site]) -> Result<Self> {
        let mut activations = Recorder::new(sites);
        let states =
            Pass::new(model, &input, &mut HookChain(&mut AddNoise(&noise), &mut activations))?.run()?;
        Ok(Self { model, input, noise, activations, states })
    }

    /// A view's values in this pass, which must have kept the view's sites.
    pub fn values(&self, view: &View) -> Result<Tensor> {
        view.values(|site| self.activations.get(site))
    }

    /// The objective after a pass with `hook`, `[1, input]`.
    pub fn hooked(&self, hook: &mut dyn Hook, scorer: &Scorer<'_>) -> Result<Tensor> {
        scorer.score(
            &Pass::new(self.model, &self.input, &mut HookChain(&mut AddNoise(&self.noise), hook))?.run()?,
        )
    }

    /// How the objective moves from `base` when each cell alone takes a replacement's values: `[row, input]`. The
    /// values of the cells' view come first in `replacements`; any sites in later layers have the same cells replaced
    /// at once.
    /// `done` is called after each batch with that batch's share of the cells.
    pub fn patched(
        &self,
        (cells, replacements): (&Cells, &[(Site, Tensor)]),
        reach: Reach,
        (scorer, base): (&Scorer<'_>, &Tensor),
        done: &dyn Fn(f64),
    ) -> Result<Tensor> {
        let (site, device) = (cells.view.site(), self.model.device());
        let original = self.values(&cells.view)?;
        let mut differs = replacements[0].1.f_ne_tensor(&original)?;
        for (site, values) in &replacements[1..] {
            differs = differs.f_logical_or(&values.f_ne_tensor(&self.activations.get(*site)?)?)?;
        }
        let in_basis = cells.view.basis().map(|_| replacements[0].1.f_sub(&original)).transpose()?;
        let (inputs, positions, _) = self.input.tokens.size3()?;
        let mut changes = Tensor::f_zeros([cells.count(), inputs], (Kind::Double, device))?;
        let changed_cells = self.first_changes(cells, &differs)?;
        // Each copy has its own values and mask at the patched sites.
        let sites = Vec::from_iter(replacements.iter().map(|(site, _)| *site));
        let copied = 3 * self.model.site_floats(&sites, positions as usize);
        let rows = self.model.batch_tokens(CPU_ROWS, positions as usize, copied)? as i64;
        let mut rest = &changed_cells[..];
        while let [(first, _), ..] = *rest {
            // A cell that starts later shares a batch only if the batch would otherwise be small.
            let most = (rows / (inputs * (positions - first))).max(1) as usize;
            let alike = rest.partition_point(|&(start, _)| start == first).max(most / 4);
            let (batch, later) = rest.split_at(alike.div_ceil(alike.div_ceil(most)).min(rest.len()));
            let chosen = Tensor::f_from_slice(&Vec::from_iter(batch.iter().map(|&(_, cell)| cell)))?
                .f_to_device(device)?;
            let reuse = self.reuse(site, reach, first, batch.len() as i64);
            let (mut hook, axis) = (Replace::new(), site.position_axis());
            if let Some(change) = &in_basis {
                let own = reuse.crop(&self.activations.get(site)?, axis)?;
                let shifts = cells.shifts(&chosen, change)?.f_slice(1, first, None, 1)?;
                hook = hook.all(site, own.f_add(&site.laid_out(&shifts, &own)?)?);
            } else {
                let mask = cells.masks(&chosen, original.size()[original.dim() - 1])?;
                for (site, values) in replacements {
                    let values = reuse.crop(&values.f_expand_as(&original)?, axis)?;
                    hook = hook.masked(*site, mask.f_slice(axis, first, None, 1)?, values);
                }
            }
            let states = Pass::new(self.model, &self.input, &mut hook)?.rerun(reuse)?;
            drop(changes.f_index_copy_(0, &chosen, &scorer.score(&states)?.f_sub(base)?)?);
            done(batch.len() as f64 / changed_cells.len() as f64);
            rest = later;
        }
        cells.in_rows(changes)
    }

    fn reuse(&self, patched: Site, reach: Reach, first: i64, copies: i64) -> Reuse<'_> {
        Reuse { recorded: &self.activations, patched, direct: reach == Reach::Direct, first, copies }
    }

    /// The cells in which a patch changes anything, as `(first position that must be computed, cell)`, sorted.
    fn first_changes(&self, cells: &Cells, differs: &Tensor) -> Result<Vec<(i64, i64)>> {
        let changed =
            cells.sums_by_position(differs)?.f_gt(0)?.f_any_dim(1, false)?.f_to_device(Device::Cpu)?;
        let latest = match &self.input.readout {
            Some(readout) if self.model.can_skip_prefix() => readout.f_min()?.f_int64_value(&[])?,
            _ => 0,
        };
        let first = |(changed, cell): (Vec<bool>, i64)| {
            Some(((changed.iter().position(|&is| is)? as i64).min(latest), cell))
        };
        let mut changed_cells =
            Vec::from_iter(Vec::<Vec<bool>>::try_from(changed)?.into_iter().zip(0..).filter_map(first));
        changed_cells.sort_unstable();
        Ok(changed_cells)
    }

    /// Each later layer's queries, keys or values, when a patch changes one output and no other output reacts.
    /// Nothing is added to the stream or taken from it, so norms between layers act on what they are given.
    pub fn direct_inputs(
        &self,
        sender: Site,
        mut patch: Replace,
        layers: &[usize],
        part: Part,
    ) -> Result<Vec<Tensor>> {
        let model = self.model;
        let sites =
            Vec::from_iter(layers.iter().map(|layer| Site::stream(layer - 1)).chain([Site::Embedding]));
        let mut streams = Recorder::new(&sites);
        drop(Pass::new(model, &self.input, &mut HookChain(&mut patch, &mut streams))?.rerun(self.reuse(
            sender,
            Reach::Direct,
            0,
            1,
        ))?);
        let embedded = streams.get(Site::Embedding).or_else(|_| self.activations.get(Site::Embedding))?;
        let input = |&layer: &usize| {
            let stream = streams.get(Site::stream(layer - 1))?;
            let stream = if model.injection && layer > 1 { stream.f_add(&embedded)? } else { stream };
            Pass::new(model, &self.input, &mut NoHook)?.project(layer, part, &stream)
        };
        layers.iter().map(input).collect()
    }

    /// The objective's gradient at each site, under RelP's rules.
    pub fn relevance_gradients(&self, sites: &[Site], scorer: &Scorer<'_>) -> Result<Vec<Tensor>> {
        self.gradients(GradientTaps { sites, stops_gradient: false, found: BTreeMap::new() }, scorer)
    }

    /// The objective's gradient at each site along the residual stream alone. RelP's rules make every norm and the head
    /// linear there, so the gradient times the activation is the site's direct share of the logit difference.
    pub fn direct_gradients(&self, sites: &[Site], scorer: &Scorer<'_>) -> Result<Vec<Tensor>> {
        self.gradients(GradientTaps { sites, stops_gradient: true, found: BTreeMap::new() }, scorer)
    }

    fn gradients(&self, mut taps: GradientTaps<'_>, scorer: &Scorer<'_>) -> Result<Vec<Tensor>> {
        let mut noise = AddNoise(&self.noise);
        let mut hooks = HookChain(&mut noise, &mut taps);
        let mut pass = Pass::new(self.model, &self.input, &mut hooks)?;
        pass.backward = Backward::Relevance;
        let objective = scorer.score_with(&pass.run()?, Backward::Relevance)?.f_sum(None)?;
        let found = Vec::from_iter(taps.sites.iter().filter_map(|site| taps.found.get(site)));
        Ok(Tensor::f_run_backward(&[objective], &found, false, false)?)
    }
}

struct AddNoise<'a>(&'a Option<Tensor>);

impl Hook for AddNoise<'_> {
    fn visit(&mut self, _: Site, tensor: Tensor) -> Result<Tensor> {
        Ok(self.0.iter().try_fold(tensor, |tensor, noise| tensor.f_add(noise))?)
    }

    fn wants(&self, site: Site) -> bool {
        self.0.is_some() && site == Site::Detail(0, Detail::TokenEmbedding)
    }
}

/// Adds a zero at each site, for autograd to follow.
struct GradientTaps<'a> {
    sites: &'a [Site],
    stops_gradient: bool,
    found: BTreeMap<Site, Tensor>,
}

impl Hook for GradientTaps<'_> {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        let zero = tensor.f_zeros_like()?.f_set_requires_grad(true)?;
        let sum = if self.stops_gradient { tensor.f_detach()? } else { tensor }.f_add(&zero)?;
        self.found.insert(site, zero);
        Ok(sum)
    }

    fn wants(&self, site: Site) -> bool {
        self.sites.contains(&site)
    }
}
