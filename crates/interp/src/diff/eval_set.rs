//! The inputs on which a skill is measured, and the loss on each.

use std::collections::HashSet;

use ndarray::{Array1, ArrayView1, ArrayViewMut1, Axis};
use tch::{Device, Kind, Tensor};

use crate::{
    causal::{CustomObjective, Objective, objective::Scorer},
    prompts::{Answer, PairSet},
};
use data::{
    Error, Result,
    analysis::{PromptEstimate, bootstrap},
    error::require,
};
use model::{Input, Model, NoHook, Pass, Prompt, Prompts};

const CPU_TOKENS: usize = 512;
const GPU_TOKENS: usize = 4096;
/// The rows of logits over a whole vocabulary that are held at once.
pub(super) const ROWS: i64 = 256;

#[derive(Clone, Debug)]
pub enum Target {
    /// The right class at each read-out.
    Classes(Vec<u32>),
    /// A model's own log-probabilities, one read-out after another.
    Distribution(Vec<f32>),
    /// A pair's correct and incorrect answers.
    Answers([Vec<Answer>; 2]),
}

#[derive(Clone, Debug)]
pub struct Example {
    /// The example's place among the inputs that were given, from 1.
    pub number: usize,
    /// The example's text, or else its name in messages.
    pub name: String,
    pub prompt: Prompt,
    pub target: Target,
}

/// Inputs with their right answers.
#[derive(Clone, Debug)]
pub struct EvalSet {
    /// Where the inputs came from.
    pub source: String,
    /// What is measured, such as `next-token loss`.
    pub measure: String,
    /// What is measured on pairs. Their loss is minus the objective.
    pub objective: Option<Objective>,
    pub custom: Option<CustomObjective>,
    /// At least one.
    pub examples: Vec<Example>,
    /// Whether an encoder's prompts begin with `[CLS]` and end with `[SEP]`.
    pub has_cls_and_sep: bool,
    /// Whether every token of some text is scored.
    pub has_whole_texts: bool,
    /// What a user should know of the inputs.
    pub warnings: Vec<String>,
}

/// Examples of similar length, which run together.
pub(super) struct Batch<'a> {
    eval_set: &'a EvalSet,
    pub indices: Vec<usize>,
    pub prompts: Prompts,
    pub input: Input,
}

impl EvalSet {
    /// The objective on the clean prompts; the corrupted ones play no part. A `custom` function takes the objective's
    /// place, and more of it must be better.
    pub fn of_pairs(pairs: &PairSet, objective: Objective, custom: Option<&CustomObjective>) -> Result<Self> {
        let (objective, measure) = match custom {
            Some(_) => (Objective::Custom, "custom objective".to_owned()),
            None => (objective, objective.name().replace('-', " ")),
        };
        require!(
            objective != Objective::Kl,
            "KL is always reported for the inputs that changed most; choose another objective"
        );
        let example = |(pair, number): (&crate::prompts::Pair, usize)| Example {
            number,
            name: pair.row.clone(),
            prompt: pair.clean.clone(),
            target: Target::Answers(pair.answers.clone()),
        };
        let examples = pairs.pairs.iter().zip(1..).map(example).collect();
        let eval_set = Self {
            objective: Some(objective),
            custom: custom.cloned(),
            has_cls_and_sep: pairs.pairs.iter().all(|pair| pair.clean.summed.is_empty()),
            warnings: pairs.warnings.clone(),
            ..Self::new(pairs.source.clone(), measure, examples)
        };
        Ok(eval_set.without_repeats())
    }

    pub fn new(source: String, measure: String, examples: Vec<Example>) -> Self {
        let (objective, custom, warnings) = (None, None, Vec::new());
        Self {
            source,
            measure,
            objective,
            custom,
            examples,
            has_cls_and_sep: true,
            has_whole_texts: false,
            warnings,
        }
    }

    /// Keeps the first of the examples that have the same tokens and the same answers. A repeat is no further
    /// evidence, but it would narrow every interval.
    pub(super) fn without_repeats(mut self) -> Self {
        let (given, mut seen) = (self.inputs(), HashSet::new());
        self.examples.retain(|Example { prompt, target, .. }| {
            let answers = match target {
                // A model's own predictions follow from the prompt.
                Target::Distribution(_) => String::new(),
                other => format!("{other:?}"),
            };
            let rows = Vec::from_iter(prompt.slots().chain([&prompt.types]).cloned());
            seen.insert((rows, prompt.readouts.clone(), answers))
        });
        if self.inputs() < given {
            self.warnings.push(format!(
                "Of the {given} inputs of {}, only {} are distinct; each is counted once.",
                self.source,
                self.inputs()
            ));
        }
        self
    }

    pub fn inputs(&self) -> usize {
        self.examples.len()
    }

    pub(super) fn all(&self) -> Vec<usize> {
        (0..self.inputs()).collect()
    }

    /// Whether each of an example's tokens is a sink, where heads put the attention that they have no use for.
    pub(super) fn sinks(&self, index: usize, is_causal: bool) -> Vec<bool> {
        crate::observe::sinks(self.examples[index].prompt.tokens(), is_causal, self.has_cls_and_sep)
    }

    /// The number of an example's read-outs that are scored.
    pub(super) fn readouts(&self, index: usize) -> usize {
        if self.objective.is_some() { 1 } else { self.examples[index].prompt.readouts.len() }
    }

    pub(super) fn batches<'a>(
        &'a self,
        model: &'a Model,
        indices: &[usize],
    ) -> impl Iterator<Item = Result<Batch<'a>>> + use<'a> {
        let (mut order, length) = (indices.to_vec(), |index: usize| self.examples[index].prompt.tokens.len());
        order.sort_by_key(|&index| std::cmp::Reverse(length(index)));
        let tokens = if model.device() == Device::Cpu { CPU_TOKENS } else { GPU_TOKENS };
        std::iter::from_fn(move || {
            let count = (tokens / length(*order.first()?)).clamp(1, order.len());
            let indices = Vec::from_iter(order.drain(..count));
            let prompts = Prompts::new(indices.iter().map(|&index| &self.examples[index].prompt));
            Some(model.input(&prompts).map(|input| Batch { eval_set: self, indices, prompts, input }))
        })
    }

    /// A model's loss on each of some examples, summed over its read-outs; 0 on the others.
    pub(super) fn losses(&self, model: &Model, indices: &[usize]) -> Result<Array1<f32>> {
        let mut losses = Array1::zeros(self.inputs());
        for batch in self.batches(model, indices) {
            let batch = batch?;
            batch.record(model, &Pass::new(model, &batch.input, &mut NoHook)?.run()?, losses.view_mut())?;
        }
        Ok(losses)
    }

    /// The mean of some examples' values over their read-outs.
    pub(super) fn mean(&self, values: ArrayView1<'_, f32>, indices: &[usize]) -> PromptEstimate {
        bootstrap(values.select(Axis(0), indices).insert_axis(Axis(0)).view(), |_, at| {
            self.readouts(indices[at]) as f64
        })[0]
    }

    /// The mean of what is measured: the loss, or on pairs the objective.
    pub(super) fn value(&self, losses: ArrayView1<'_, f32>) -> PromptEstimate {
        self.mean((&losses * if self.objective.is_some() { -1.0 } else { 1.0 }).view(), &self.all())
    }
}

impl Batch<'_> {
    /// The final states at the read-outs that count: from `[input, read-out, width]` to `[row, width]`.
    pub fn counted(&self, states: &Tensor) -> Result<Tensor> {
        let each = states.size3()?.1 as usize;
        let rows = self.indices.iter().enumerate().flat_map(|(input, &index)| {
            (0..self.eval_set.readouts(index)).map(move |at| (input * each + at) as i64)
        });
        Ok(states
            .f_flatten(0, 1)?
            .f_index_select(0, &Tensor::f_from_slice(&Vec::from_iter(rows))?.f_to_device(states.device())?)?)
    }

    /// One loss for each read-out that counts.
    fn losses(&self, model: &Model, states: &Tensor) -> Result<Tensor> {
        let (mut classes, mut wanted, mut answers) = (Vec::new(), Vec::<f32>::new(), Vec::new());
        for &index in &self.indices {
            match &self.eval_set.examples[index].target {
                Target::Classes(own) => classes.extend(own.iter().map(|&class| i64::from(class))),
                Target::Distribution(own) => wanted.extend(own),
                Target::Answers(own) => answers.push(own),
            }
        }
        if let Some(objective) = self.eval_set.objective {
            return Ok(Scorer::new(model, objective, &answers, states)?
                .with(self.eval_set.custom.as_ref())
                .score(states)?
                .f_neg()?
                .f_get(0)?);
        }
        let (rows, device) = (self.counted(states)?, model.device());
        let predicted = |rows: &Tensor| Ok::<_, Error>(model.logits(rows)?.f_log_softmax(-1, None)?);
        if classes.is_empty() {
            let wanted = Tensor::f_from_slice(&wanted)?.f_to_device(device)?.f_view([rows.size2()?.0, -1])?;
            return Ok(predicted(&rows)?
                .f_kl_div(&wanted, tch::Reduction::None, true)?
                .f_sum_dim_intlist(1, false, None)?);
        }
        let classes =
            Tensor::f_from_slice(&classes)?.f_to_device(device)?.f_unsqueeze(1)?.f_split(ROWS, 0)?;
        let piece = |(rows, classes): (&Tensor, &Tensor)| Ok(predicted(rows)?.f_gather(1, classes, false)?);
        let pieces = rows.f_split(ROWS, 0)?.iter().zip(&classes).map(piece).collect::<Result<Vec<_>>>()?;
        Ok(Tensor::f_cat(&pieces, 0)?.f_squeeze_dim(1)?.f_neg()?)
    }

    /// Writes each example's loss, summed over its read-outs, into the example's place in `sums`.
    pub fn record(&self, model: &Model, states: &Tensor, mut sums: ArrayViewMut1<'_, f32>) -> Result<()> {
        let mut values =
            Vec::<f64>::try_from(self.losses(model, states)?.f_to_kind(Kind::Double)?)?.into_iter();
        for &index in &self.indices {
            sums[index] = values.by_ref().take(self.eval_set.readouts(index)).sum::<f64>() as f32;
            if !sums[index].is_finite() {
                return Err(Error::Failed(format!(
                    "the model gives NaN or infinity on input {} of {}; check its weights, or copy them again",
                    self.eval_set.examples[index].number, self.eval_set.source
                )));
            }
        }
        Ok(())
    }
}
