//! A few pairs at a time, with both their untouched runs, so that memory does not grow with their number.

use tch::Tensor;

use super::{CustomObjective, Direction, Objective, cached_pass::CachedPass, objective::Scorer};
use crate::prompts::{Pair, PairSet};
use data::Result;
use model::{Backward, Model, Prompts, Site, convert::to_tensor};

/// The pairs' indices, in batches of at most `tokens` tokens. Pairs are grouped by how far from their end they first
/// differ, since a causal model computes only from that position on.
pub(super) fn batches(set: &PairSet, model: &Model, tokens: usize) -> Vec<Vec<usize>> {
    let length = |index: usize| set.pairs[index].clean.tokens.len();
    let mut order = Vec::from_iter(0..set.pairs.len());
    order.sort_by_cached_key(|&index| {
        let shared = set.pairs[index].changed().next().filter(|_| model.is_causal()).unwrap_or(0);
        (length(index) - shared, length(index))
    });
    let (mut batches, mut longest) = (Vec::<Vec<usize>>::new(), 0);
    for index in order {
        longest = longest.max(length(index));
        match batches.last_mut().filter(|batch| (batch.len() + 1) * longest <= tokens) {
            Some(batch) => batch.push(index),
            None => {
                longest = length(index);
                batches.push(vec![index]);
            }
        }
    }
    batches
}

pub struct Chunk<'a> {
    pub pairs: Vec<&'a Pair>,
    /// The clean prompts; the corrupted ones are padded alike.
    pub prompts: Prompts,
    /// The clean run and the corrupted one.
    pub runs: [CachedPass<'a>; 2],
    pub scorer: Scorer<'a>,
    /// The objective in the clean run and in the corrupted one, `[1, input]`.
    pub scores: [Tensor; 2],
}

impl<'a> Chunk<'a> {
    /// Both runs keep `sites`.
    pub fn new(
        model: &'a Model,
        pairs: Vec<&'a Pair>,
        (objective, custom): (Objective, Option<&CustomObjective>),
        sites: &[Site],
    ) -> Result<Self> {
        let prompts = Prompts::new(pairs.iter().map(|pair| &pair.clean));
        let run = |prompts: &Prompts| CachedPass::new(model, model.input(prompts)?, sites);
        let runs = [run(&prompts)?, run(&Prompts::new(pairs.iter().map(|pair| &pair.corrupted)))?];
        let answers = Vec::from_iter(pairs.iter().map(|pair| &pair.answers));
        let scorer = Scorer::new(model, objective, &answers, &runs[0].states)?.with(custom);
        let scores = [scorer.score(&runs[0].states)?, scorer.score(&runs[1].states)?];
        Ok(Self { pairs, prompts, runs, scorer, scores })
    }

    /// The run that activations are taken from, the run that is patched, and the scorer with the patched run's
    /// untouched objective.
    pub fn roles(&self, direction: Direction) -> (&CachedPass<'a>, &CachedPass<'a>, (&Scorer<'a>, &Tensor)) {
        let patched = usize::from(direction == Direction::Denoise);
        (&self.runs[1 - patched], &self.runs[patched], (&self.scorer, &self.scores[patched]))
    }

    /// `[quantity, input]`: the objective in each run; the logit difference in each; and by how many nats a
    /// leading space would make an answer likelier.
    pub fn untouched(&self) -> Result<Tensor> {
        let difference = |run: &CachedPass<'_>| {
            self.scorer.score_as(Objective::LogitDifference, &run.states, Backward::Gradient)
        };
        let tokens = ndarray::Array3::from_shape_fn((self.pairs.len(), 2, 2), |(input, answer, form)| {
            self.pairs[input].with_space.get(answer).map_or(0, |forms| i64::from(forms[form]))
        });
        let states = self.runs[0].states.f_unsqueeze(0)?;
        let logits = self.scorer.logits_of(
            &to_tensor(tokens.view(), states.device())?,
            &states,
            Backward::Gradient,
        )?;
        let gain = logits
            .f_select(3, 1)?
            .f_sub(&logits.f_select(3, 0)?)?
            .f_amax(2, false)?
            .f_to_kind(tch::Kind::Double)?;
        let [clean, corrupted] = &self.scores;
        Ok(Tensor::f_cat(
            &[clean, corrupted, &difference(&self.runs[0])?, &difference(&self.runs[1])?, &gain],
            0,
        )?)
    }
}
