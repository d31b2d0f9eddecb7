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
use super::{Diff, EvalSet, Metric, batch::Batch, gap::Gap};
use data::{Result, analysis::PromptEstimate};
use model::{Basis, memory};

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

/// A dictionary as it reads the earlier model, and as it reads the later one. The two have the same directions.
pub type Bases<'a> = [&'a dyn Basis; 2];

impl Diff<'_> {
    /// Reads both models with one dictionary. The first `top` features are also patched back one at a time.
    pub fn features(&self, bases: Bases<'_>, top: usize) -> Result<FeatureDifferences> {
        let eval_set = self.eval_set;
        let gap = Gap {
            eval_set: eval_set.clone(),
            better: eval_set.score(self.before.model).map_err(|error| self.before.blame(error))?,
            worse: eval_set.score(self.later()).map_err(|error| self.after.blame(error))?,
        };
        let ((mut features, tokens), halves) = (self.changes(bases, &gap)?, gap.halves());
        (self.progress)(0.1);
        let is_worse = halves.iter().all(|half| half.exists(Metric::Loss));
        Ok(FeatureDifferences {
            before: eval_set.value(&gap.better),
            after: eval_set.value(&gap.worse),
            accuracy_before: gap.better.mean(Metric::Accuracy),
            accuracy_after: gap.worse.mean(Metric::Accuracy),
            tokens,
            patching_back: is_worse
                .then(|| self.patch_back(bases, &halves, &mut features, top))
                .transpose()?,
            features,
        })
    }

    /// How each feature changed on a gap's inputs, and the number of tokens at which that was measured.
    fn changes(&self, bases: Bases<'_>, gap: &Gap) -> Result<(Vec<FeatureChange>, usize)> {
        let (models, mut activity) = ([self.before.model, self.later()], Activity::new(bases[0])?);
        for batch in self.feature_batches(&gap.eval_set, bases)? {
            activity.add(&PairedPass::new(models, bases, &batch?, false)?)?;
        }
        let mut fit = DirectionFit::new(bases[0], activity.commonest()?)?;
        for (half, Gap { eval_set, .. }) in gap.halves().iter().enumerate() {
            for batch in self.feature_batches(eval_set, bases)? {
                fit.add(half, &PairedPass::new(models, bases, &batch?, false)?)?;
            }
        }
        Ok((activity.changes(&fit.turns()?)?, activity.tokens))
    }

    /// Batches that leave room for the features' activations, and for a gradient through the logits.
    fn feature_batches<'a>(
        &'a self,
        eval_set: &'a EvalSet,
        bases: Bases<'_>,
    ) -> Result<impl Iterator<Item = Result<Batch<'a>>> + use<'a>> {
        let model = self.later();
        let longest = eval_set.examples.iter().map(|example| example.prompt.tokens.len()).max().unwrap_or(1);
        let classes = model.head()?.logits.weight.size2()?.0 as usize;
        let floats = bases[0].floats_per_token()? + model.gradient_floats(longest) + 3 * classes;
        memory::require_room(
            model.device(),
            (size_of::<f32>() * longest * floats) as u128,
            &format!("the features of an input of {longest} tokens need"),
            "use shorter inputs or a smaller dictionary",
        )?;
        Ok(eval_set.batches_keeping(model, floats))
    }
}
