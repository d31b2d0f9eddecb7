//! Ablation: taking away what a site holds on the clean prompts.

use ndarray::Axis;
use tch::{Kind, Tensor};

use super::{
    Ablation, Direction, Experiment, Findings, Means, Objective, Sweep,
    cached_pass::{Reach, needed_sites},
    chunk::{Chunk, batches},
};
use data::{Result, error::require};
use model::{Prompts, Site};

impl Experiment<'_> {
    /// Ablates each cell of a sweep alone. The effect is the change in the objective, in its own units.
    pub fn ablate(&self, sweep: &Sweep, ablation: Ablation) -> Result<Findings> {
        let plan = sweep.plan(self.model, self.pairs)?;
        let (places, together) = (plan.all_places(), self.together(&plan));
        let means = (ablation == Ablation::Mean).then(|| self.means(&plan.sites)).transpose()?;
        let replacement = |site: Site, chunk: &Chunk<'_>| match (&means, ablation) {
            (Some(means), _) => means.for_batch(site, &chunk.prompts),
            (None, Ablation::Resample) => chunk.runs[1].activations.get(site),
            (None, _) => Ok(Tensor::f_zeros([1], (Kind::Float, self.model.device()))?),
        };
        let kept = needed_sites(self.model, &plan.sites, Reach::Total);
        let measured = self.measure(&kept, places.len() + together.len(), |chunk, collector| {
            let (_, clean, (scorer, base)) = chunk.roles(Direction::Noise);
            for &site in &plan.sites {
                let (cells, values) = (plan.cells(site, chunk)?, replacement(site, chunk)?);
                collector.add(cells.count(), |done| {
                    clean.patched((&cells, &values), Reach::Total, (scorer, base), done)
                })?;
            }
            if !together.is_empty() {
                let mut hook = plan.replace_all(chunk, |site| replacement(site, chunk))?;
                collector.push(clean.hooked(&mut hook, scorer)?.f_sub(base)?)?;
            }
            Ok(())
        })?;
        let (each, joint) = measured.rows().split_at(Axis(0), places.len());
        let rows =
            self.ranked(self.effects(&measured, (&places, each), None)?, self.objective == Objective::Kl);
        self.findings(&measured, rows, self.effects(&measured, (&together, joint), None)?)
    }

    /// Each site's mean over all clean and corrupted prompts.
    fn means(&self, sites: &[Site]) -> Result<Means> {
        let pairs = &self.pairs.pairs;
        require!(
            !sites[0].has_keys() || pairs.iter().all(|pair| pair.clean.branches == pairs[0].clean.branches),
            "attention has a mean only over prompts, and answers, of one length; ablate with zero or resample, or use such pairs"
        );
        let longest = pairs.iter().map(|pair| pair.clean.tokens.len()).max().unwrap_or(0);
        let prompts = |batch: Vec<usize>| {
            Ok(Prompts::new(batch.iter().flat_map(|&index| [&pairs[index].clean, &pairs[index].corrupted])))
        };
        let batches = batches(self.pairs, self.model, self.batch_tokens);
        Means::over(self.model, sites, longest, batches.into_iter().map(prompts))
    }
}
