//! A unit's activation on every token of a corpus. Only a histogram and a few examples are kept.

use ndarray::{Array2, Array3, ArrayView1, s};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::{
    Attended, Bin, Example, ExampleGroup, Rank, distribution::Distribution, examples::Extremes,
    unembedding::require_finite,
};
use crate::units::AnyUnit;
use data::{
    Result,
    error::require,
    random::{Purpose, stream},
};
use hub::Checkpoint;
use model::{Detail, Part, Prompt, Prompts, Site, Unit, convert::to_array};

/// Texts wait until they have this many tokens, and are then sorted by length, so that batches need little padding.
const WAITING_TOKENS: usize = 8192;
/// A number with many divisors, so that a length is never far below one of them.
const BATCH_TOKENS: usize = 960;
/// The tokens of an example before and after its own.
const CONTEXT: [usize; 2] = [24, 6];
const QUANTILES: [f64; 4] = [0.999, 0.99, 0.9, 0.5];
/// A quantile is sampled only if this many tokens lie above it.
const FEWEST_ABOVE: f64 = 10.0;
const LOWEST: usize = 3;

/// The activation of a head or a remainder is the norm of what it adds, and any other unit's is its value. Sinks are
/// left out: special tokens, and a decoder's first token, whose activations say nothing about the text.
#[derive(Clone, Debug, PartialEq)]
pub struct Scanned {
    pub texts: usize,
    pub tokens: u64,
    pub mean: f64,
    pub lowest: f32,
    pub highest: f32,
    /// The share of the tokens at which a neuron's non-linearity gets a positive input, at which a head gives
    /// less than half of its attention to sinks, or at which any other unit's activation is positive.
    pub firing_rate: f64,
    pub highest_at_sinks: Option<f32>,
    /// The histogram and the examples of a feature leave out the tokens at which it is off.
    pub histogram: Vec<Bin>,
    /// The highest examples, random ones at lower quantiles, and the lowest.
    pub groups: Vec<ExampleGroup>,
}

fn is_sparse(unit: &AnyUnit) -> bool {
    matches!(unit, AnyUnit::Feature(..)) && !unit.is_direction()
}

/// Takes texts one at a time. Its memory does not grow with their number.
pub struct Scan<'a> {
    checkpoint: &'a Checkpoint,
    unit: AnyUnit,
    waiting: Vec<(usize, Prompt)>,
    waiting_tokens: usize,
    lots: ChaCha8Rng,
    distribution: Distribution<Example>,
    extremes: [Extremes; 2],
    texts: usize,
    tokens: u64,
    sum: f64,
    firing: u64,
    highest_at_sinks: Option<f32>,
}

impl<'a> Scan<'a> {
    /// Keeps the `top` highest examples.
    pub fn new(checkpoint: &'a Checkpoint, unit: AnyUnit, top: usize) -> Result<Self> {
        let model = &checkpoint.model;
        let has_two_ends = match unit {
            AnyUnit::Own(Unit::Neuron { layer, .. }) => model.block(layer).feed_forward.gate.is_some(),
            _ => unit.is_direction(),
        };
        let ends = [(1.0, top), (-1.0, if has_two_ends { top } else { top.min(LOWEST) })];
        Ok(Self {
            checkpoint,
            unit,
            waiting: Vec::new(),
            waiting_tokens: 0,
            lots: stream(1, Purpose::ActivationSample, [0, 0]),
            distribution: Distribution::new(),
            extremes: ends.map(|(sign, room)| Extremes { sign, room: room.max(1), examples: Vec::new() }),
            texts: 0,
            tokens: 0,
            sum: 0.0,
            firing: 0,
            highest_at_sinks: None,
        })
    }

    /// Adds a text under a number, such as its line.
    pub fn add(&mut self, text: usize, prompt: Prompt) -> Result<()> {
        self.waiting_tokens += prompt.tokens.len();
        self.waiting.push((text, prompt));
        if self.waiting_tokens < WAITING_TOKENS { Ok(()) } else { self.run_waiting(false) }
    }

    pub fn finish(mut self) -> Result<Scanned> {
        self.run_waiting(true)?;
        let (tokens, shown) = (self.tokens, self.distribution.count());
        require!(tokens > 0, "the texts have no token but their first and special ones; give longer texts");
        let sampled = QUANTILES
            .into_iter()
            .filter(|quantile| ((1.0 - quantile) * shown as f64).round() >= FEWEST_ABOVE);
        let sampled =
            sampled.map(|at| (Rank::Quantile(at), self.distribution.samples_at(at).cloned().collect()));
        let [mut highest, mut lowest] = self.extremes.map(|end| end.examples);
        let range = (lowest[0].activation, highest[0].activation);
        if is_sparse(&self.unit) {
            highest.retain(|example| example.activation > 0.0);
            lowest.retain(|example| example.activation < 0.0);
        }
        Ok(Scanned {
            texts: self.texts,
            tokens,
            mean: self.sum / tokens as f64,
            lowest: range.0,
            highest: range.1,
            firing_rate: self.firing as f64 / tokens as f64,
            highest_at_sinks: self.highest_at_sinks,
            histogram: self.distribution.histogram(),
            groups: ([(Rank::Highest, highest)].into_iter().chain(sampled).chain([(Rank::Lowest, lowest)]))
                .map(|(rank, examples)| ExampleGroup { rank, examples })
                .filter(|group| !group.examples.is_empty())
                .collect(),
        })
    }

    /// oneDNN keeps some memory for every shape that it meets, so short texts are padded to batches of one
    /// size, and long ones to a few lengths. A batch that is not full waits, unless it is the last.
    fn run_waiting(&mut self, is_last: bool) -> Result<()> {
        self.waiting.sort_by_key(|(_, prompt)| prompt.tokens.len());
        while let Some(longest) = self.waiting.last().map(|(_, prompt)| prompt.tokens.len().max(1)) {
            let length = (longest..=BATCH_TOKENS / 3)
                .find(|&length| BATCH_TOKENS.is_multiple_of(length))
                .unwrap_or(longest.next_multiple_of(128));
            let inputs = (BATCH_TOKENS / length).max(1);
            if self.waiting.len() < inputs && !is_last {
                break;
            }
            let batch = self.waiting.drain(self.waiting.len().saturating_sub(inputs)..);
            let (numbers, prompts): (Vec<_>, Vec<_>) = batch.unzip();
            let (activations, evidence) = self.measure(&Prompts::starting_together(&prompts, length))?;
            for (input, (text, prompt)) in numbers.into_iter().zip(&prompts).enumerate() {
                self.record(text, &prompt.tokens, activations.row(input), evidence.slice(s![input, .., ..]));
            }
        }
        self.waiting_tokens = self.waiting.iter().map(|(_, prompt)| prompt.tokens.len()).sum();
        Ok(())
    }

    /// The activations, `[input, position]`; and what says whether the unit fires: a head's pattern, `[input, query,
    /// key]`, or one number, `[input, position, 1]`, which for a neuron is the input of its non-linearity.
    fn measure(&self, prompts: &Prompts) -> Result<(Array2<f32>, Array3<f32>)> {
        let (model, unit, view) = (&self.checkpoint.model, &self.unit, self.unit.view());
        let evidence = match *unit {
            AnyUnit::Own(Unit::Head { layer, .. }) => Some(Site::Layer(layer, Part::Pattern)),
            AnyUnit::Own(own) => Some(Site::Detail(own.layer(), Detail::NeuronInputs)),
            _ => None,
        };
        let traced =
            model.trace(&model.input(prompts)?, &Vec::from_iter(view.sites().into_iter().chain(evidence)))?;
        let values = unit.activation(&view.values_of(&traced)?)?;
        let activations = if unit.has_one_direction() {
            values
        } else {
            let added = match *unit {
                AnyUnit::Own(head @ Unit::Head { .. }) => head.written(model, &traced[0])?,
                _ => values,
            };
            added.f_square()?.f_sum_dim_intlist(2, true, None)?.f_sqrt()?
        };
        require_finite(&activations, unit)?;
        let evidence = traced.get(2).map(|evidence| unit.activation(evidence)).transpose()?;
        Ok((to_array(&activations.f_squeeze_dim(2)?)?, to_array(&evidence.unwrap_or(activations))?))
    }

    fn record(
        &mut self,
        text: usize,
        ids: &[u32],
        activations: ArrayView1<'_, f32>,
        evidence: ndarray::ArrayView2<'_, f32>,
    ) {
        let (mut is_sink, is_head) =
            (self.checkpoint.special(ids), matches!(self.unit, AnyUnit::Own(Unit::Head { .. })));
        is_sink[0] |= self.checkpoint.model.is_causal();
        let (sinks, words): (Vec<usize>, Vec<usize>) = (0..ids.len()).partition(|&index| is_sink[index]);
        let example = |index: usize| {
            let context = index.saturating_sub(CONTEXT[0])..ids.len().min(index + 1 + CONTEXT[1]);
            let keys = words.iter().filter(|_| is_head);
            let attended =
                keys.map(|&key| Attended { index: key, id: ids[key], attention: evidence[[index, key]] });
            Example {
                text,
                index,
                start: context.start,
                activation: activations[index],
                context: context.map(|at| (ids[at], (!is_sink[at]).then(|| activations[at]))).collect(),
                attended: attended.rev().max_by(|a, b| a.attention.total_cmp(&b.attention)),
            }
        };
        let leaves_zeros_out = is_sparse(&self.unit);
        for &index in &words {
            let on_sinks = || sinks.iter().map(|&sink| evidence[[index, sink]]).sum::<f32>();
            self.firing += u64::from(if is_head { on_sinks() < 0.5 } else { evidence[[index, 0]] > 0.0 });
            self.sum += f64::from(activations[index]);
            if activations[index] != 0.0 || !leaves_zeros_out {
                self.distribution.add(activations[index], self.lots.random(), || example(index));
            }
        }
        self.tokens += words.len() as u64;
        for end in &mut self.extremes {
            let signed = |index: usize| end.sign * activations[index];
            let extreme = words.iter().rev().max_by(|&&a, &&b| signed(a).total_cmp(&signed(b)));
            extreme.into_iter().for_each(|&index| end.offer(example(index)));
        }
        self.highest_at_sinks =
            sinks.iter().map(|&sink| activations[sink]).chain(self.highest_at_sinks).reduce(f32::max);
        self.texts += 1;
    }
}
