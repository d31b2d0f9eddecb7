//! What a unit does on pairs of prompts: where it attends or fires, and what it adds to the answer.

use std::collections::BTreeMap;

use ndarray::{Array2, Array3, ArrayView2, s};
use serde::Serialize;
use tch::{Kind, Tensor};

use super::residual_path::Entry;
use crate::{
    causal::{Experiment, Objective, Untouched, chunk::Chunk},
    observe::sinks,
    prompts::{Pair, PairSet, Side},
    units::AnyUnit,
};
use data::{Result, analysis::PromptEstimate, error::usage, options::option};
use model::{Model, Part, Site, Unit, convert::to_array};

/// The span of the tokens that lie in no other.
pub(super) const OTHER: &str = "other";
/// The sinks among those tokens: a decoder's first token, and an encoder's first and its separators.
pub(super) const SINK: &str = "sink";

/// The attention that a token of one span gives to all tokens of another, as a mean over the clean prompts.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SpanAttention {
    pub from: String,
    pub to: String,
    pub attention: f64,
    /// What a head that attends evenly would give.
    pub uniform: f64,
}

/// A unit's mean activation over the tokens of a span. That of a remainder is its norm.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SpanActivation {
    pub span: String,
    pub clean: f64,
    pub corrupted: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OnPairs {
    /// The logit difference; or the log-probability, if the pairs have no incorrect answer.
    pub objective: Objective,
    pub untouched: Untouched,
    /// The unit's direct share of the objective on the clean prompts, with every norm's scale held at its value.
    pub direct: PromptEstimate,
    /// Whether the objective is linear in the unit's output. If not, `direct` is a first-order estimate.
    pub is_exact: bool,
    /// Empty for any unit but a head.
    pub attention: Vec<SpanAttention>,
    /// Empty for a head.
    pub activations: Vec<SpanActivation>,
    pub warnings: Vec<String>,
}

impl OnPairs {
    /// The spans that attend, those that are attended to, and the attention between them; NaN where no pair has both.
    pub fn attention_grid(&self) -> (Vec<&str>, Vec<&str>, Array2<f64>) {
        let (mut queries, mut keys) = (Vec::new(), Vec::new());
        for row in &self.attention {
            queries.extend(Some(row.from.as_str()).filter(|from| !queries.contains(from)));
            keys.extend(Some(row.to.as_str()).filter(|to| !keys.contains(to)));
        }
        let cells =
            BTreeMap::from_iter(self.attention.iter().map(|row| ((&*row.from, &*row.to), row.attention)));
        let values = Array2::from_shape_fn((queries.len(), keys.len()), |(from, to)| {
            cells.get(&(queries[from], keys[to])).copied().unwrap_or(f64::NAN)
        });
        (queries, keys, values)
    }
}

/// The same experiment, on what the pairs' answers allow.
pub(super) fn on_answers<'a>(experiment: &Experiment<'a>) -> Experiment<'a> {
    Experiment { objective: Objective::usual(experiment.pairs), custom: None, ..*experiment }
}

/// Each span's name and its tokens in one pair, with the sinks split off from `other`.
pub(super) fn spans<'a>(model: &Model, set: &'a PairSet, pair: &Pair) -> Vec<(&'a str, Vec<usize>)> {
    let is_sink = sinks(pair.clean.tokens(), model.is_causal(), true);
    let in_prompt =
        |tokens: &Vec<usize>| Vec::from_iter(tokens.iter().copied().filter(|&index| index < is_sink.len()));
    let named = set.spans.iter().map(String::as_str).zip(pair.spans.iter().map(in_prompt));
    let mut spans = Vec::from_iter(named.filter(|(name, _)| *name != OTHER));
    let unnamed = (0..is_sink.len()).filter(|index| !spans.iter().any(|(_, tokens)| tokens.contains(index)));
    let (sinks, others) = unnamed.partition(|&index| is_sink[index]);
    spans.extend([(OTHER, others), (SINK, sinks)]);
    spans
}

/// The pattern of a head that attends evenly to all that it can see.
pub(super) fn uniform_pattern(model: &Model, layer: usize, tokens: usize) -> Array2<f32> {
    let (causal, window) = (model.is_causal(), crate::observe::window(model, layer));
    Array2::from_shape_fn((tokens, tokens), |(query, key)| {
        let seen = data::analysis::visible_keys(query, tokens, causal, window);
        f32::from(seen.contains(&key)) / seen.len() as f32
    })
}

/// The columns of one of a chunk's clean prompts.
pub(super) fn columns(chunk: &Chunk<'_>, input: usize) -> std::ops::Range<usize> {
    let start = chunk.prompts.starts[input];
    start..start + chunk.pairs[input].clean.tokens().len()
}

/// The objective's gradient along the residual stream alone: at `site`, and at the output of each block from
/// `first_stage` on. It passes through none of those blocks.
pub(super) fn direct_gradients(
    model: &Model,
    chunk: &Chunk<'_>,
    site: Option<Site>,
    first_stage: usize,
) -> Result<BTreeMap<Site, Tensor>> {
    let output = |stage: usize| {
        Site::Layer(
            stage.div_ceil(2),
            if stage % 2 == 1 { Part::HeadOutputs } else { Part::FeedForwardOutput },
        )
    };
    let sites = Vec::from_iter(site.into_iter().chain((first_stage..=2 * model.layers()).map(output)));
    Ok(sites.iter().copied().zip(chunk.runs[0].direct_gradients(&sites, &chunk.scorer)?).collect())
}

/// Two means over the pairs that have a cell's spans.
#[derive(Default)]
struct Means<K>(BTreeMap<K, ([f64; 2], f64)>);

impl<K: Ord> Means<K> {
    fn add(&mut self, cell: K, values: [f64; 2]) {
        let (sums, count) = self.0.entry(cell).or_default();
        (*sums, *count) = ([sums[0] + values[0], sums[1] + values[1]], *count + 1.0);
    }

    fn finish(self) -> impl Iterator<Item = (K, [f64; 2])> {
        self.0.into_iter().map(|(cell, (sums, count))| (cell, sums.map(|sum| sum / count)))
    }
}

/// The mean over some rows of the sum over some columns.
fn mass(values: ArrayView2<'_, f32>, rows: &[usize], columns: &[usize]) -> f64 {
    let cells =
        rows.iter().flat_map(|&row| columns.iter().map(move |&column| f64::from(values[[row, column]])));
    cells.fold(0.0, |sum, value| sum + value) / rows.len() as f64
}

/// Measures a unit on the experiment's pairs. The experiment's own objective is not used.
pub fn on_pairs(experiment: &Experiment<'_>, unit: &AnyUnit) -> Result<OnPairs> {
    let (experiment, view) = (on_answers(experiment), unit.view());
    let (model, set, site) = (experiment.model, experiment.pairs, view.site());
    let entry = Entry::of(site).ok_or_else(|| {
        usage!(
            "{unit} is at the site {}, which has no direct path to the logits; leave {} out, and use `patch` for its \
             total effect",
            site.name(),
            option("pairs")
        )
    })?;
    let pattern =
        matches!(unit, AnyUnit::Own(Unit::Head { .. })).then(|| Site::Layer(site.layer(), Part::Pattern));
    let one_number = |values: &Tensor| match unit.has_one_direction() {
        true => Ok(values.shallow_clone()),
        false => values.f_square()?.f_sum_dim_intlist(2, true, None)?.f_sqrt(),
    };
    let (mut attention, mut activations) =
        (Means::<[(usize, &str); 2]>::default(), Means::<(usize, &str)>::default());
    let measured = experiment.measure(
        &Vec::from_iter(pattern.into_iter().chain(view.sites())),
        1,
        |chunk, collector| {
            let clean = unit.activation(&chunk.runs[0].values(&view)?)?;
            // A head's `[input, query, key]`, or another unit's `[input, position, run]`.
            let observed: Array3<f32> = match pattern {
                Some(pattern) => to_array(&unit.activation(&chunk.runs[0].activations.get(pattern)?)?)?,
                None => {
                    let corrupted =
                        unit.activation(&view.values(|site| chunk.incoming(Side::Clean, site))?)?;
                    to_array(&Tensor::f_cat(&[one_number(&clean)?, one_number(&corrupted)?], 2)?)?
                }
            };
            for (input, pair) in chunk.pairs.iter().enumerate() {
                let (own, spans) = (columns(chunk, input), spans(model, set, pair));
                let present = || spans.iter().enumerate().filter(|(_, (_, tokens))| !tokens.is_empty());
                if pattern.is_none() {
                    let by_run = observed.slice(s![input, own, ..]);
                    present().for_each(|(index, (name, tokens))| {
                        activations.add((index, *name), [0, 1].map(|run| mass(by_run, tokens, &[run])))
                    });
                    continue;
                }
                let (uniform, pattern) = (
                    uniform_pattern(model, site.layer(), own.len()),
                    observed.slice(s![input, own.clone(), own]),
                );
                for (from, (from_name, queries)) in present().filter(|(_, (name, _))| *name != SINK) {
                    for (to, (to_name, keys)) in present() {
                        let masses = [mass(pattern, queries, keys), mass(uniform.view(), queries, keys)];
                        attention.add([(from, *from_name), (to, *to_name)], masses);
                    }
                }
            }
            let gradients = direct_gradients(model, chunk, Some(site), entry.stage + 1)?;
            let shares = clean.f_mul(&unit.activation(&view.gradient(&gradients[&site])?)?)?;
            collector.push(shares.f_sum_dim_intlist(&[1_i64, 2][..], false, Kind::Double)?.f_unsqueeze(0)?)
        },
    )?;
    let (untouched, warnings) = experiment.untouched(&measured, false)?;
    let is_single = |pair: &Pair| pair.answers.iter().all(|side| side.len() == 1 && side[0].len() == 1);
    let attention = attention.finish().map(|([(_, from), (_, to)], [attention, uniform])| SpanAttention {
        from: from.to_owned(),
        to: to.to_owned(),
        attention,
        uniform,
    });
    let activations = activations.finish().map(|((_, span), [clean, corrupted])| SpanActivation {
        span: span.to_owned(),
        clean,
        corrupted: set.has_corruption().then_some(corrupted),
    });
    Ok(OnPairs {
        objective: experiment.objective,
        untouched,
        direct: experiment.estimates(measured.rows(), |_, _| 1.0)[0],
        is_exact: set.pairs.iter().all(is_single),
        attention: attention.collect(),
        activations: activations.collect(),
        warnings,
    })
}
