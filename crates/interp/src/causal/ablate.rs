//! Ablation: taking away what a site holds on the clean prompts.

use ndarray::Axis;
use tch::{Kind, Tensor};

use super::{
    Ablation, Direction, Experiment, Findings, Means, Objective, Sweep,
    cached_pass::{Reach, needed_sites},
    chunk::{Chunk, batches},
    tokens::Target,
};
use crate::prompts::{Pair, Side};
use data::{Result, error::require};
use model::{Prompts, Site};

impl Experiment<'_> {
    /// Ablates each cell of a sweep alone. The effect is the change in the objective, in its own units.
    pub fn ablate(&self, sweep: &Sweep, ablation: Ablation) -> Result<Findings> {
        let (plan, takes_other_run) = (self.plan(sweep)?, ablation == Ablation::Resample);
        if takes_other_run {
            self.pairs.require_corruption("resampling")?;
        }
        let target = Target { side: Side::Clean, takes_other_run };
        let (places, together) = (plan.all_places(), self.together(&plan));
        let means = (ablation == Ablation::Mean).then(|| self.means(&plan.sites)).transpose()?;
        let replacement = |site: Site, chunk: &Chunk<'_>| match (&means, ablation) {
            (Some(means), _) => means.for_batch(site, &chunk.prompts),
            (None, Ablation::Resample) => chunk.incoming(Side::Clean, site),
            (None, _) => Ok(Tensor::f_zeros([1], (Kind::Float, self.model.device()))?),
        };
        let kept = needed_sites(self.model, &plan.sites, Reach::Total);
        let measured = self.measure(&kept, places.len() + together.len(), |chunk, collector| {
            let (clean, (scorer, base)) = chunk.roles(Direction::Noise);
            for &site in &plan.sites {
                let (cells, values) = (plan.cells(site, chunk, target)?, [(site, replacement(site, chunk)?)]);
                collector.add(cells.rows(), |done| {
                    clean.patched((&cells, &values), Reach::Total, (scorer, base), done)
                })?;
            }
            if !together.is_empty() {
                let mut hook = plan.replace_all(chunk, target, |site| replacement(site, chunk))?;
                collector.push(clean.hooked(&mut hook, scorer)?.f_sub(base)?)?;
            }
            Ok(())
        })?;
        let (each, joint) = measured.rows().split_at(Axis(0), places.len());
        let rows = self.ranked(self.effects(&places, each, target), self.objective == Objective::Kl);
        self.findings(&measured, rows, self.effects(&together, joint, target))
    }

    /// Each site's mean over all clean and corrupted prompts.
    fn means(&self, sites: &[Site]) -> Result<Means> {
        let pairs = &self.pairs.pairs;
        let is_alike = |pair: &Pair| {
            Side::BOTH.iter().all(|&side| pair.prompt(side).branches == pairs[0].clean.branches)
        };
        require!(
            !sites[0].has_keys() || pairs.iter().all(is_alike),
            "attention has a mean only over prompts, and answers, of one length; ablate with zero or resample, or use such pairs"
        );
        let longest = pairs.iter().map(Pair::longest).max().unwrap_or(0);
        let prompts = |batch: Vec<usize>| {
            Ok(Prompts::new(batch.iter().flat_map(|&index| [&pairs[index].clean, &pairs[index].corrupted])))
        };
        let batches = batches(self.pairs, self.model, self.batch_tokens);
        Means::over(self.model, sites, longest, batches.into_iter().map(prompts))
    }
}
