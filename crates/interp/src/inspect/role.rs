//! A head's role on some pairs, in a few words.
//!
//! A head often does one thing on random tokens and another in a task. So its attention is read on the task's prompts,
//! and each query counts by how much the head's output there moves the answer.

use std::collections::BTreeMap;

use ndarray::{Array2, Array3, ArrayView2, s};
use serde::Serialize;
use tch::Tensor;

use super::on_pairs::{OTHER, SINK, columns, direct_gradients, on_answers, spans, uniform_pattern};
use crate::{
    causal::Experiment,
    prompts::{Pair, PairSet, Side},
};
use data::Result;
use model::{Part, Site, Unit, convert::to_array};

const PAIRS: usize = 16;
/// A target names a head if it gets this share of the attention that goes to no sink,
const MIN_SHARE: f64 = 0.3;
/// and this much more than even attention would give it.
const MIN_EXCESS: f64 = 0.2;
/// A head that gives less than this to anything but sinks has no role.
const MIN_ACTIVE: f64 = 0.1;
/// A pattern explains more than a span does, so it wins if it has this share of the span's excess.
const PATTERN_PREFERENCE: f64 = 0.75;

/// Whether a query's attention to a key follows a pattern.
type Follows = fn(&[u32], usize, usize) -> bool;

const PATTERNS: [(&str, Follows); 5] = [
    ("current token", |_, query, key| key == query),
    ("previous token", |_, query, key| key + 1 == query),
    ("next token", |_, query, key| key == query + 1),
    ("duplicate token", |tokens, query, key| key != query && tokens[key] == tokens[query]),
    ("induction", |tokens, query, key| key > 0 && key - 1 != query && tokens[key - 1] == tokens[query]),
];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Role {
    /// Such as `copies indirect object`, `attends to second subject` or `induction`.
    pub label: String,
    /// The share of the head's attention, apart from sinks, that goes where the label says.
    pub score: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Target<'a> {
    /// Every token that is no sink.
    Any,
    Pattern(&'static str),
    Span(&'a str),
    /// The tokens that begin the correct answer (0) or the incorrect one (1); and those of them in a span.
    Answer(usize),
    AnswerIn(usize, &'a str),
}

/// One head's sums over the pairs.
#[derive(Clone, Default)]
struct Tally<'a> {
    weight: f64,
    /// The weighted attention to each target: the head's, and that of even attention.
    attention: BTreeMap<Target<'a>, [f64; 2]>,
    /// The sum of the head's direct shares of the answer, and the sum of their sizes.
    direct: [f64; 2],
    /// The size of what the corruption changes through this head, or without one all that it does: directly, and along all paths.
    change: [f64; 2],
}

impl<'a> Tally<'a> {
    fn add(
        &mut self,
        pair: &Pair,
        spans: &[(&'a str, Vec<usize>)],
        patterns: [ArrayView2<'_, f32>; 2],
        weights: &[f32],
    ) {
        let tokens = pair.clean.tokens();
        self.weight += weights.iter().map(|&weight| f64::from(weight)).sum::<f64>();
        for key in 0..tokens.len() {
            let names = || spans.iter().filter(|(_, own)| own.contains(&key)).map(|&(name, _)| name);
            if names().any(|name| name == SINK) {
                continue;
            }
            let named = || names().filter(|&name| name != OTHER);
            let mut of_key = Vec::from_iter(named().map(Target::Span).chain([Target::Any]));
            for side in
                (0..2).filter(|&side| pair.answers[side].iter().any(|answer| answer[0].1 == tokens[key]))
            {
                of_key.extend(named().map(|name| Target::AnswerIn(side, name)).chain([Target::Answer(side)]));
            }
            for (query, &weight) in weights.iter().enumerate().filter(|(_, weight)| **weight > 0.0) {
                let followed = PATTERNS.iter().filter(|(_, follows)| follows(tokens, query, key));
                for target in followed.map(|&(name, _)| Target::Pattern(name)).chain(of_key.iter().copied()) {
                    let sums = self.attention.entry(target).or_default();
                    (0..2).for_each(|kind| sums[kind] += f64::from(weight * patterns[kind][[query, key]]));
                }
            }
        }
    }

    /// Of some targets, the one that is furthest above even attention, if it can name the head. It comes with its share
    /// and that excess.
    fn best(&self, is_candidate: impl Fn(Target<'a>) -> bool) -> Option<(Target<'a>, f64, f64)> {
        let all = self.attention.get(&Target::Any).filter(|all| all[0] > MIN_ACTIVE * self.weight)?;
        let scored = self
            .attention
            .iter()
            .map(|(&target, own)| (target, own[0] / all[0], own[0] / all[0] - own[1] / all[1]));
        scored
            .filter(|&(target, share, excess)| {
                is_candidate(target) && share >= MIN_SHARE && excess >= MIN_EXCESS
            })
            .max_by(|a, b| a.2.total_cmp(&b.2))
    }

    fn role(&self, answers_are_tokens: bool) -> Option<Role> {
        let acts_directly =
            self.direct[0].abs() > 0.5 * self.direct[1] && self.change[0] >= 0.5 * self.change[1];
        let on_answer = self.best(|target| matches!(target, Target::Answer(_)));
        if let Some((Target::Answer(side), score, _)) =
            on_answer.filter(|_| acts_directly && answers_are_tokens)
        {
            let verb = if (self.direct[0] > 0.0) == (side == 0) { "copies" } else { "suppresses" };
            let what = match self.best(
                |target| matches!(target, Target::AnswerIn(own, name) if own == side && name != "changed"),
            ) {
                Some((Target::AnswerIn(_, name), ..)) => name,
                _ => ["correct answer", "incorrect answer"][side],
            };
            return Some(Role { label: format!("{verb} {what}"), score });
        }
        let span = self.best(|target| matches!(target, Target::Span(_)));
        let pattern = self.best(|target| matches!(target, Target::Pattern(_)));
        match pattern
            .filter(|pattern| span.is_none_or(|span| pattern.2 >= PATTERN_PREFERENCE * span.2))
            .or(span)?
        {
            (Target::Pattern(name), score, _) => Some(Role { label: name.to_owned(), score }),
            (Target::Span(name), score, _) => Some(Role { label: format!("attends to {name}"), score }),
            _ => None,
        }
    }
}

/// At most [`PAIRS`] pairs, chosen by their prompts alone, so that the order of a file does not matter.
fn sample(set: &PairSet) -> PairSet {
    let mut keys = Vec::from_iter(set.pairs.iter().map(Pair::key));
    keys.sort_unstable();
    keys.dedup();
    keys.truncate(PAIRS);
    set.filter(|pair| {
        keys.iter().position(|&key| key == pair.key()).map(|place| keys.swap_remove(place)).is_some()
    })
}

/// The role of each of some units on a sample of the experiment's pairs. A unit that is no head, or whose attention
/// has no clear target, has none.
pub fn roles(experiment: &Experiment<'_>, units: &[Unit]) -> Result<Vec<Option<Role>>> {
    let (model, pairs) = (experiment.model, sample(experiment.pairs));
    let experiment = on_answers(&Experiment { pairs: &pairs, ..*experiment });
    let heads = || units.iter().copied().enumerate().filter(|(_, unit)| matches!(unit, Unit::Head { .. }));
    heads().try_for_each(|(_, head)| head.check(model))?;
    let mut outputs = Vec::from_iter(heads().map(|(_, head)| head.site()));
    outputs.sort_unstable();
    outputs.dedup();
    let pattern_site = |site: &Site| Site::Layer(site.layer(), Part::Pattern);
    let kept = Vec::from_iter(outputs.iter().map(pattern_site).chain(outputs.iter().copied()));
    let mut tallies = vec![Tally::default(); units.len()];
    for chunk in experiment.chunks(&kept, experiment.batch_tokens).take_while(|_| !outputs.is_empty()) {
        let (_, chunk) = chunk?;
        let direct = direct_gradients(model, &chunk, None, 1)?;
        let total = BTreeMap::from_iter(
            outputs.iter().zip(chunk.runs[0].relevance_gradients(&outputs, &chunk.scorer)?),
        );
        for (index, head) in heads() {
            let site = head.site();
            let clean = head.activation(&chunk.runs[0].activations.get(site)?)?;
            let change = match pairs.has_corruption() {
                true => clean.f_sub(&head.activation(&chunk.incoming(Side::Clean, site)?)?)?,
                false => clean.shallow_clone(),
            };
            let by_token = |values: &Tensor, gradient: &Tensor| -> Result<Array2<f32>> {
                to_array(&values.f_mul(&head.activation(gradient)?)?.f_sum_dim_intlist(2, false, None)?)
            };
            let (shares, changes) = (
                by_token(&clean, &direct[&site])?,
                [by_token(&change, &direct[&site])?, by_token(&change, &total[&site])?],
            );
            let patterns: Array3<f32> =
                to_array(&head.activation(&chunk.runs[0].activations.get(pattern_site(&site))?)?)?;
            for (input, pair) in chunk.pairs.iter().enumerate() {
                let (tally, own, share) =
                    (&mut tallies[index], columns(&chunk, input), f64::from(shares.row(input).sum()));
                tally.direct = [tally.direct[0] + share, tally.direct[1] + share.abs()];
                (0..2).for_each(|kind| tally.change[kind] += f64::from(changes[kind].row(input).sum().abs()));
                let weights = changes[1].slice(s![input, own.clone()]).mapv(f32::abs).to_vec();
                let (uniform, pattern) = (
                    uniform_pattern(model, site.layer(), own.len()),
                    patterns.slice(s![input, own.clone(), own]),
                );
                tally.add(pair, &spans(model, &pairs, pair), [pattern.view(), uniform.view()], &weights);
            }
        }
    }
    let answers_are_tokens = matches!(model.output()?, model::Output::NextToken | model::Output::MaskedToken);
    Ok(tallies.iter().map(|tally| tally.role(answers_are_tokens)).collect())
}
