//! The residual stream stage by stage, and what it would be if some outputs were changed.

use tch::Tensor;

use data::Result;
use model::{Backward, Model, Norm, Wiring};

/// A change to one stage's output: the stage, and two tensors whose product is added.
pub(super) type Change<'a> = (usize, &'a Tensor, Tensor);

pub(super) struct Stream<'a> {
    model: &'a Model,
    pub backward: Backward,
    /// Each stage's output.
    pub added: Vec<Tensor>,
    /// The stream after each stage.
    pub after: Vec<Tensor>,
}

/// The norm that the stream itself goes through after a stage.
pub(super) fn norm_after(model: &Model, stage: usize) -> Option<&Norm> {
    (model.wiring == Wiring::PostNorm && stage > 0).then(|| {
        let block = model.block(stage.div_ceil(2));
        if stage % 2 == 1 { &block.attention_norm } else { &block.feed_forward_norm }
    })
}

/// Whether the embedding is added again after a stage.
pub(super) fn injects_after(model: &Model, stage: usize) -> bool {
    model.injection && stage.is_multiple_of(2) && (1..2 * model.layers()).contains(&stage)
}

impl<'a> Stream<'a> {
    pub fn new(model: &'a Model, embedded: &Tensor, backward: Backward) -> Self {
        Self { model, backward, added: vec![embedded.shallow_clone()], after: vec![embedded.shallow_clone()] }
    }

    /// Adds the next stage's output.
    pub fn push(&mut self, output: Tensor) -> Result<()> {
        let stage = self.added.len();
        self.added.push(output);
        self.after.push(self.norm_and_inject(stage, self.sum(stage)?, &self.after[0])?);
        Ok(())
    }

    /// The stream with a stage's output added, before any norm.
    pub fn sum(&self, stage: usize) -> Result<Tensor> {
        Ok(self.after[stage - 1].f_add(&self.added[stage])?)
    }

    fn norm_and_inject(&self, stage: usize, sum: Tensor, embedded: &Tensor) -> Result<Tensor> {
        let normed = norm_after(self.model, stage)
            .iter()
            .try_fold(sum, |sum, norm| norm.apply(&sum, self.backward))?;
        Ok(if injects_after(self.model, stage) { normed.f_add(embedded)? } else { normed })
    }

    /// The stream after `stages` stages, had some outputs been changed and all others stayed as they are. Norms on the
    /// way are recomputed. `changes` are in the order of their stages.
    pub fn changed(&self, stages: usize, changes: &[Change<'_>]) -> Result<Tensor> {
        let add = |sum: &Tensor, changes: &[Change<'_>]| -> Result<Tensor> {
            let Some(((_, a, b), rest)) = changes.split_first() else { return Ok(sum.shallow_clone()) };
            Ok(rest.iter().try_fold(sum.f_addcmul(a, b)?, |mut sum, (_, a, b)| sum.f_addcmul_(a, b))?)
        };
        if changes.is_empty() || self.model.wiring != Wiring::PostNorm && !self.model.injection {
            return add(&self.after[stages - 1], changes);
        }
        let of_stage = |stage| {
            let before = |stage| changes.partition_point(|change| change.0 < stage);
            &changes[before(stage)..before(stage + 1)]
        };
        let (embedded, first) = (add(&self.after[0], of_stage(0))?, changes[0].0.max(1));
        let start = if first == 1 { &embedded } else { &self.after[first - 1] };
        (first..stages).try_fold(start.shallow_clone(), |stream, stage| {
            self.norm_and_inject(stage, add(&stream.f_add(&self.added[stage])?, of_stage(stage))?, &embedded)
        })
    }
}
