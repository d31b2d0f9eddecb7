//! What further training did to a dictionary's features, and which of them bring the lost answers back.

mod activity;
mod directions;
mod paired_pass;
mod patching_back;

use serde::Serialize;

use self::{activity::Activity, directions::DirectionFit, paired_pass::PairedPass};
pub use self::{
    activity::{Change, FeatureChange},
    patching_back::{Patched, PatchedRow, PatchingBack},
};
use super::{Diff, Metric, gap::Gap};
use data::{Result, analysis::PromptEstimate};
use model::Basis;

/// What [`Diff::features`] finds.
#[derive(Clone, Debug, Serialize)]
pub struct FeatureDifferences {
    /// The evaluation set's measure in the earlier and in the later model.
    pub before: PromptEstimate,
    pub after: PromptEstimate,
    pub accuracy_before: Option<PromptEstimate>,
    pub accuracy_after: Option<PromptEstimate>,
    /// The tokens at which the features were compared.
    pub tokens: usize,
    /// Every feature that is active in either model. Those that bring back most come first; if nothing was lost, those
    /// that changed most.
    #[serde(skip)]
    pub features: Vec<FeatureChange>,
    /// `None` unless the later model is worse on both halves of the inputs.
    pub patching_back: Option<PatchingBack>,
}

impl Diff<'_> {
    /// Reads both models with one basis. The first `top` features are also patched back one at a time.
    pub fn features(&self, basis: &dyn Basis, top: usize) -> Result<FeatureDifferences> {
        let (eval_set, models) = (self.eval_set, [self.before.model, self.later()]);
        let gap = Gap {
            eval_set: eval_set.clone(),
            better: eval_set.score(models[0]).map_err(|error| self.before.blame(error))?,
            worse: eval_set.score(models[1]).map_err(|error| self.after.blame(error))?,
        };
        let mut activity = Activity::new(basis)?;
        for batch in eval_set.batches(models[0]) {
            activity.add(&PairedPass::new(models, basis, &batch?, false)?)?;
        }
        (self.progress)(0.05);
        let (halves, mut fit) = (gap.halves(), DirectionFit::new(basis, activity.commonest()?)?);
        for (half, Gap { eval_set, .. }) in halves.iter().enumerate() {
            for batch in eval_set.batches(models[0]) {
                fit.add(half, &PairedPass::new(models, basis, &batch?, false)?)?;
            }
        }
        (self.progress)(0.1);
        let mut features = activity.changes(&fit.turns()?)?;
        let is_worse = halves.iter().all(|half| half.exists(Metric::Loss));
        Ok(FeatureDifferences {
            before: eval_set.value(&gap.better),
            after: eval_set.value(&gap.worse),
            accuracy_before: gap.better.mean(Metric::Accuracy),
            accuracy_after: gap.worse.mean(Metric::Accuracy),
            tokens: activity.tokens,
            patching_back: is_worse
                .then(|| self.patch_back(basis, &halves, &mut features, top))
                .transpose()?,
            features,
        })
    }
}
