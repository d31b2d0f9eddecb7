//! The residual stream stage by stage, and what it would be if some outputs were changed.

use std::collections::BTreeMap;

use tch::Tensor;

use super::{
    graph::{Graph, Step, Tier},
    hooks::{Hooks, stream_after, summed_heads},
};
use data::Result;
use model::{Backward, Model, Norm, Wiring};

/// A change to one step's output: the step, and two tensors whose product is added.
pub(super) type Change<'a> = (Step, &'a Tensor, Tensor);

pub(super) struct Stream<'a> {
    model: &'a Model,
    /// Whether some neurons are nodes.
    has_neurons: bool,
    hooks: Hooks<'a>,
    pub backward: Backward,
    /// Each stage's output, before its [`Stream::output_norm`]. Attention's output has not had its hook yet.
    pub added: Vec<Tensor>,
    /// The outputs that a dictionary's nodes have made anew, as they are added to the stream.
    replaced: BTreeMap<usize, Tensor>,
    /// The stream after each stage.
    pub after: Vec<Tensor>,
}

/// The norm that the stream itself goes through after a stage.
pub(super) fn norm_after(model: &Model, stage: usize) -> Option<&Norm> {
    let block = (model.wiring == Wiring::PostNorm && stage > 0).then(|| model.block(stage.div_ceil(2)))?;
    if stage % 2 == 1 { block.attention_norm.as_ref() } else { block.feed_forward_norm.as_ref() }
}

/// Whether the embedding is added again after a stage.
pub(super) fn injects_after(model: &Model, stage: usize) -> bool {
    model.injection && stage.is_multiple_of(2) && (1..2 * model.layers()).contains(&stage)
}

fn add(sum: &Tensor, changes: &[Change<'_>]) -> Result<Tensor> {
    let Some(((_, a, b), rest)) = changes.split_first() else { return Ok(sum.shallow_clone()) };
    Ok(rest.iter().try_fold(sum.f_addcmul(a, b)?, |mut sum, (_, a, b)| sum.f_addcmul_(a, b))?)
}

impl<'a> Stream<'a> {
    pub fn new(
        model: &'a Model,
        graph: &Graph,
        hooks: &Hooks<'a>,
        embedded: &Tensor,
        backward: Backward,
    ) -> Self {
        let start = || vec![embedded.shallow_clone()];
        Self {
            model,
            has_neurons: !graph.neurons.is_empty(),
            hooks: hooks.clone(),
            backward,
            added: start(),
            replaced: BTreeMap::new(),
            after: start(),
        }
    }

    /// Adds the next stage's output.
    pub fn push(&mut self, output: Tensor) -> Result<()> {
        let stage = self.added.len();
        self.added.push(output);
        self.after.push(self.pass_on(stage, self.sum(stage)?, &self.after[0])?);
        Ok(())
    }

    /// Puts the sum of a dictionary's nodes in the place of the latest stage's output, or of the stream after it.
    pub fn replace(&mut self, (stage, tier): Step, sum: Tensor) -> Result<()> {
        self.after[stage] = if tier == Tier::Stream {
            sum
        } else {
            self.replaced.insert(stage, sum);
            self.pass_on(stage, self.sum(stage)?, &self.after[0])?
        };
        Ok(())
    }

    /// The stream with a stage's output added, before any norm.
    pub fn sum(&self, stage: usize) -> Result<Tensor> {
        self.changed_sum(stage, &self.after[stage - 1], &[])
    }

    /// The norm on the sum of a stage's nodes. A feed-forward block that is one node applies its norm itself.
    pub fn output_norm(&self, stage: usize) -> Option<&'a Norm> {
        let block = (stage > 0).then(|| self.model.block(stage.div_ceil(2)))?;
        match stage % 2 {
            1 => block.attention.output_norm.as_ref(),
            _ => block.feed_forward.output_norm.as_ref().filter(|_| self.has_neurons),
        }
    }

    /// Whether a norm or a hook stands between the sum of a stage's nodes and the stream.
    pub fn acts_on_output(&self, stage: usize) -> bool {
        self.output_norm(stage).is_some() || summed_heads(stage).is_some_and(|site| self.hooks.want(site))
    }

    /// The sum of a stage's nodes after its [`Stream::output_norm`].
    pub fn normed_output(&self, stage: usize, changes: &[Change<'_>]) -> Result<Tensor> {
        Norm::apply_any(self.output_norm(stage), &add(&self.added[stage], changes)?, self.backward)
    }

    fn changed_sum(&self, stage: usize, before: &Tensor, changes: &[Change<'_>]) -> Result<Tensor> {
        if let Some(output) = self.replaced.get(&stage) {
            return add(&before.f_add(output)?, changes);
        } else if let [((_, Tier::Output), ..), ..] = changes {
            return add(&before.f_add(&self.normed_output(stage, &[])?)?, changes);
        } else if !self.acts_on_output(stage) {
            return add(&before.f_add(&self.added[stage])?, changes);
        }
        let output = self.normed_output(stage, changes)?;
        Ok(before.f_add(
            &summed_heads(stage).into_iter().try_fold(output, |output, site| self.hooks.at(site, output))?,
        )?)
    }

    pub fn normed(&self, stage: usize, sum: Tensor) -> Result<Tensor> {
        Norm::apply_any(norm_after(self.model, stage), &sum, self.backward)
    }

    /// From a stage's sum to the next stage's input: through any norm, hook and injection.
    fn pass_on(&self, stage: usize, sum: Tensor, embedded: &Tensor) -> Result<Tensor> {
        let stream = self.hooks.at(stream_after(stage), self.normed(stage, sum)?)?;
        Ok(if injects_after(self.model, stage) { stream.f_add(embedded)? } else { stream })
    }

    /// Whether what is added to the stream reaches later stages as it is.
    fn is_sum(&self) -> bool {
        self.model.wiring != Wiring::PostNorm && !self.model.injection && !self.hooks.act_on_stream
    }

    /// Whether a node's output reaches later stages by addition alone.
    pub fn is_plain_sum(&self) -> bool {
        self.is_sum() && (1..=2 * self.model.layers()).all(|stage| self.output_norm(stage).is_none())
    }

    /// The stream after `stages` stages, had some outputs been changed and all others stayed as they are. Norms and hooks
    /// on the way are recomputed. `changes` are in the order of their stages.
    pub fn changed(&self, stages: usize, changes: &[Change<'_>]) -> Result<Tensor> {
        if changes.is_empty() || self.is_plain_sum() {
            return add(&self.after[stages - 1], changes);
        } else if self.is_sum() {
            // Only the stages that have changed need their norms again.
            let mut by_stage = changes.chunk_by(|one, next| one.0 == next.0);
            return by_stage.try_fold(
                self.after[stages - 1].shallow_clone(),
                |stream, changes| match changes[0].0 {
                    (stage, Tier::Own) if self.output_norm(stage).is_some() => {
                        let change =
                            self.normed_output(stage, changes)?.f_sub(&self.normed_output(stage, &[])?)?;
                        Ok(stream.f_add(&change)?)
                    }
                    _ => add(&stream, changes),
                },
            );
        }
        let of_stage = |stage| {
            let before = |stage| changes.partition_point(|change| change.0.0 < stage);
            &changes[before(stage)..before(stage + 1)]
        };
        let embedded = add(&self.after[0], of_stage(0))?;
        let (first, start) = match changes[0].0 {
            (stage, Tier::Stream) => (stage + 1, add(&self.after[stage], of_stage(stage))?),
            (0 | 1, _) => (1, embedded.shallow_clone()),
            (stage, _) => (stage, self.after[stage - 1].shallow_clone()),
        };
        (first..stages).try_fold(start, |stream, stage| {
            self.pass_on(stage, self.changed_sum(stage, &stream, of_stage(stage))?, &embedded)
        })
    }
}
