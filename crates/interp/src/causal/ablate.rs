//! Ablation: taking away what a site holds on the clean prompts.

use std::collections::BTreeMap;

use ndarray::{Array2, Axis};
use tch::{Kind, Tensor};

use super::{
    Ablation, Direction, Experiment, Findings, Objective, Sweep,
    chunk::{Chunk, batches},
    run::{Reach, needed_sites},
};
use data::{Result, error::require};
use model::{Prompts, Site, convert::to_tensor};

impl Experiment<'_> {
    /// Ablates each cell of a sweep alone. The effect is the change in the objective, in its own units.
    pub fn ablate(&self, sweep: &Sweep, ablation: Ablation) -> Result<Findings> {
        let plan = sweep.plan(self.model, self.pairs)?;
        let (places, together) = (plan.all_places(), plan.together());
        let means = if ablation == Ablation::Mean { self.means(&plan.sites)? } else { BTreeMap::new() };
        let replacement = |site: Site, chunk: &Chunk<'_>| match ablation {
            Ablation::Zero => Ok(Tensor::f_zeros([1], (Kind::Float, self.model.device()))?),
            Ablation::Resample => chunk.runs[1].activations.get(site),
            Ablation::Mean => {
                let index = token_indices(&chunk.prompts, 0, self.model.device())?;
                let spread =
                    means[&site].f_index_select(0, &index.f_flatten(0, 1)?)?.f_unflatten(0, index.size())?;
                Ok(spread.f_transpose(1, site.position_axis())?)
            }
        };
        let kept = needed_sites(self.model, &plan.sites, Reach::Total);
        let measured = self.measure(&kept, places.len() + together.len(), |chunk, tally| {
            let (_, clean, (scorer, base)) = chunk.roles(Direction::Noise);
            for &site in &plan.sites {
                let (cells, values) = (plan.cells(site, chunk)?, replacement(site, chunk)?);
                tally.add(cells.count(), |done| {
                    clean.patched((&cells, &values), Reach::Total, (scorer, base), done)
                })?;
            }
            if !together.is_empty() {
                let mut hook = plan.replace_all(chunk, |site| replacement(site, chunk))?;
                tally.push(clean.hooked(&mut hook, scorer)?.f_sub(base)?)?;
            }
            Ok(())
        })?;
        let (each, joint) = measured.rows().split_at(Axis(0), places.len());
        let rows =
            self.ranked(self.effects(&measured, (&places, each), None)?, self.objective == Objective::Kl);
        self.findings(&measured, rows, self.effects(&measured, (&together, joint), None)?)
    }

    /// Each site's mean over all clean and corrupted prompts at each token index, which is its first axis.
    fn means(&self, sites: &[Site]) -> Result<BTreeMap<Site, Tensor>> {
        let (pairs, device) = (&self.pairs.pairs, self.model.device());
        require!(
            !sites[0].has_keys() || pairs.iter().all(|pair| pair.clean.branches == pairs[0].clean.branches),
            "attention has a mean only over prompts, and answers, of one length; ablate with zero or resample, or use such pairs"
        );
        let longest = pairs.iter().map(|pair| pair.clean.tokens.len()).max().unwrap_or(0) as i64;
        // Padding is summed in a last row of its own.
        let (mut sums, mut counts) =
            (BTreeMap::new(), Tensor::f_zeros([longest + 1], (Kind::Double, device))?);
        for batch in batches(self.pairs, self.model, self.batch_tokens) {
            let prompts =
                Prompts::new(batch.iter().flat_map(|&index| [&pairs[index].clean, &pairs[index].corrupted]));
            let index = token_indices(&prompts, longest, device)?.f_flatten(0, 1)?;
            counts = counts.f_index_add(0, &index, &index.f_ones_like()?.f_to_kind(Kind::Double)?)?;
            for (&site, values) in sites.iter().zip(self.model.trace(&self.model.input(&prompts)?, sites)?) {
                let rows =
                    values.f_transpose(1, site.position_axis())?.f_flatten(0, 1)?.f_to_kind(Kind::Double)?;
                let zeros =
                    || Tensor::f_zeros([&[longest + 1], &rows.size()[1..]].concat(), (Kind::Double, device));
                let sum: Tensor = sums.remove(&site).map_or_else(zeros, Ok)?;
                sums.insert(site, sum.f_index_add(0, &index, &rows)?);
            }
        }
        let mean = |(site, sum): (Site, Tensor)| {
            let each = sum.f_transpose(0, -1)?.f_div(&counts.f_clamp_min(1.0)?)?.f_transpose(0, -1)?;
            Ok((site, each.f_to_kind(Kind::Float)?))
        };
        sums.into_iter().map(mean).collect()
    }
}

/// `[input, position]`: each token's index in its own prompt.
fn token_indices(prompts: &Prompts, at_padding: i64, device: tch::Device) -> Result<Tensor> {
    let index = |(input, column): (usize, usize)| {
        column.checked_sub(prompts.starts[input]).map_or(at_padding, |index| index as i64)
    };
    to_tensor(Array2::from_shape_fn(prompts.mask.dim(), index).view(), device)
}
