//! Ablation: taking away what a site holds on the clean prompts.

use super::{
    Ablation, Experiment, Findings, Means, Method, Objective, Sweep, budget::Floats, chunk::batches,
    intervene::Source,
};
use crate::prompts::{Pair, Side};
use data::{Result, error::require};
use model::{Prompts, View};

impl Experiment<'_> {
    /// Ablates each cell of a sweep alone. The effect is the change in the objective, in its own units.
    pub fn ablate(&self, sweep: &Sweep, ablation: Ablation) -> Result<Findings> {
        self.ablate_by(sweep, ablation, Method::Exact)
    }

    /// [`Self::ablate`], with a choice of how the effects are found.
    pub fn ablate_by(&self, sweep: &Sweep, ablation: Ablation, method: Method) -> Result<Findings> {
        require!(
            self.objective != Objective::Kl || method == Method::Exact,
            "KL has no gradient at the clean run, so attribution would give 0; choose another objective, or the method exact"
        );
        let plan = self.plan(sweep)?;
        let source = match ablation {
            Ablation::Zero => Source::Zero,
            Ablation::Mean => Source::Means(self.means(&plan.views)?),
            Ablation::Resample => self.pairs.require_corruption("resampling").map(|()| Source::Resample)?,
        };
        self.intervene(plan, &[source], method)
    }

    /// Each view's mean over all clean and corrupted prompts.
    fn means(&self, views: &[View]) -> Result<Means> {
        let pairs = &self.pairs.pairs;
        let is_alike = |pair: &Pair| {
            Side::BOTH.iter().all(|&side| pair.prompt(side).branches == pairs[0].clean.branches)
        };
        require!(
            !views[0].site().has_keys() || pairs.iter().all(is_alike),
            "attention has a mean only over prompts, and answers, of one length; ablate with zero or resample, or use such pairs"
        );
        let longest = pairs.iter().map(Pair::longest).max().unwrap_or(0);
        let prompts = |batch: Vec<usize>| {
            Ok(Prompts::new(batch.iter().flat_map(|&index| [&pairs[index].clean, &pairs[index].corrupted])))
        };
        let sites = Vec::from_iter(views.iter().flat_map(View::sites));
        let batches = batches(
            self.pairs,
            self.model,
            self.fitting_tokens(self.batch_tokens, &sites, Floats::of_views(views)?)?,
        );
        Means::over(self.model, views, longest, batches.into_iter().map(prompts))
    }
}
