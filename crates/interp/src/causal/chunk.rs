//! A few pairs at a time, with both their untouched runs, so that memory does not grow with their number.

use ndarray::Array2;
use tch::{Kind, Tensor};

use super::{CustomObjective, Direction, Objective, cached_pass::CachedPass, objective::Scorer};
use crate::prompts::{Pair, PairSet, Side};
use data::{Result, error::require};
use model::{Backward, Model, Prompts, Site, convert::to_tensor};

/// The pairs' indices, in batches of at most `tokens` tokens. Pairs are grouped by how far from their end they first
/// differ, since a causal model computes only from that position on.
pub(crate) fn batches(set: &PairSet, model: &Model, tokens: usize) -> Vec<Vec<usize>> {
    let length = |index: usize| set.pairs[index].longest();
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

/// What the corrupted run adds to its token embeddings, `[input, position, feature]`, if noise is the corruption.
fn noise_of(model: &Model, pairs: &[&Pair], prompts: &Prompts) -> Result<Option<Tensor>> {
    if pairs.iter().all(|pair| pair.noise().is_none()) {
        return Ok(None);
    }
    let (width, device) = (model.embedding.tokens.size2()?.1, model.device());
    let all =
        Tensor::f_zeros([pairs.len() as i64, prompts.mask.ncols() as i64, width], (Kind::Float, device))?;
    for (input, pair) in pairs.iter().enumerate() {
        let Some(noise) = pair.noise() else { continue };
        let columns =
            Vec::from_iter(pair.noised(noise.span).map(|index| (prompts.starts[input] + index) as i64));
        let columns = Tensor::f_from_slice(&columns)?.f_to_device(device)?;
        drop(all.f_get(input as i64)?.f_index_copy_(
            0,
            &columns,
            &noise.values(pair, width as usize, device)?,
        )?);
    }
    Ok(Some(all))
}

pub struct Chunk<'a> {
    pub pairs: Vec<&'a Pair>,
    /// The clean prompts.
    pub prompts: Prompts,
    corrupted: Prompts,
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
        let corrupted = Prompts::new(pairs.iter().map(|pair| &pair.corrupted));
        let run = |prompts: &Prompts, noise| CachedPass::new(model, model.input(prompts)?, noise, sites);
        let runs = [run(&prompts, None)?, run(&corrupted, noise_of(model, &pairs, &corrupted)?)?];
        let answers = Vec::from_iter(pairs.iter().map(|pair| &pair.answers));
        let scorer = Scorer::new(model, objective, &answers, &runs[0].states)?.with(custom);
        let scores = [scorer.score(&runs[0].states)?, scorer.score(&runs[1].states)?];
        Ok(Self { pairs, prompts, corrupted, runs, scorer, scores })
    }

    pub fn prompts_of(&self, side: Side) -> &Prompts {
        [&self.prompts, &self.corrupted][side as usize]
    }

    /// The other run's tensor at a site, laid out in this side's columns: each token has the value of its
    /// [`Pair::source`].
    pub fn incoming(&self, side: Side, site: Site) -> Result<Tensor> {
        let values = self.runs[side.other() as usize].activations.get(site)?;
        if self.pairs.iter().all(|pair| pair.alignment.is_none()) {
            return Ok(values);
        }
        require!(
            !site.has_keys(),
            "{} can be patched only between prompts that line up by position",
            site.name()
        );
        let (own, other) = (self.prompts_of(side), self.prompts_of(side.other()));
        let sources = Array2::from_shape_fn(own.mask.dim(), |(input, column)| {
            let index = column.saturating_sub(own.starts[input]);
            (other.starts[input] + self.pairs[input].source(side, index)) as i64
        });
        let sources = to_tensor(sources.view(), values.device())?.f_unsqueeze(2)?;
        let sources = if site.has_heads() { sources.f_unsqueeze(1)? } else { sources };
        Ok(values.f_take_along_dim(&sources, site.position_axis())?)
    }

    /// The run that is patched, and the scorer with that run's untouched objective.
    pub fn roles(&self, direction: Direction) -> (&CachedPass<'a>, (&Scorer<'a>, &Tensor)) {
        let patched = usize::from(direction == Direction::Denoise);
        (&self.runs[patched], (&self.scorer, &self.scores[patched]))
    }

    /// `[quantity, input]`: the objective in each run; the [`Scorer::preference`] in each; and by how many nats a
    /// leading space would make an answer likelier.
    pub fn untouched(&self) -> Result<Tensor> {
        let difference = |run: &CachedPass<'_>| self.scorer.preference(&run.states);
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
            .f_to_kind(Kind::Double)?;
        let [clean, corrupted] = &self.scores;
        Ok(Tensor::f_cat(
            &[clean, corrupted, &difference(&self.runs[0])?, &difference(&self.runs[1])?, &gain],
            0,
        )?)
    }
}
