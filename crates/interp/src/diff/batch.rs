//! Running the examples of an evaluation set in batches, and scoring each.

use tch::{Kind, Tensor};

use super::{EvalSet, ExampleScore, Scores, Target};
use crate::causal::{Objective, objective::Scorer};
use data::{Error, Result, interrupt};
use model::{Input, Model, NoHook, Pass, Prompts, Softmax, convert::to_vec};

const CPU_TOKENS: usize = 512;

/// Examples of similar length, which run together.
pub(super) struct Batch<'a> {
    eval_set: &'a EvalSet,
    pub indices: Vec<usize>,
    pub prompts: Prompts,
    pub input: Input,
}

/// How a model did at one read-out.
#[derive(Clone, Copy)]
struct Readout {
    loss: f64,
    is_right: bool,
    is_right_among_choices: bool,
}

impl EvalSet {
    pub(super) fn batches<'a>(
        &'a self,
        model: &'a Model,
    ) -> impl Iterator<Item = Result<Batch<'a>>> + use<'a> {
        self.batches_keeping(model, 0)
    }

    /// Batches that leave room for `floats` more numbers at each token.
    pub(super) fn batches_keeping<'a>(
        &'a self,
        model: &'a Model,
        floats: usize,
    ) -> impl Iterator<Item = Result<Batch<'a>>> + use<'a> {
        let length = |index: usize| self.examples[index].prompt.tokens.len();
        let mut order = Vec::from_iter(0..self.inputs());
        order.sort_by_key(|&index| std::cmp::Reverse(length(index)));
        // Two models may each keep the stream and both outputs of every layer.
        let kept = 6 * model.layers() * model.width() + floats;
        std::iter::from_fn(move || {
            let longest = length(*order.first()?);
            let count = match model.batch_tokens(CPU_TOKENS, longest, kept) {
                Ok(tokens) => (tokens / longest).clamp(1, order.len()),
                Err(error) => return Some(Err(error)),
            };
            let indices = Vec::from_iter(order.drain(..count));
            let prompts = Prompts::new(indices.iter().map(|&index| &self.examples[index].prompt));
            let input = interrupt::check().and_then(|()| model.input(&prompts));
            Some(input.map(|input| Batch { eval_set: self, indices, prompts, input }))
        })
    }

    /// A model's loss, accuracy and restricted accuracy on each example.
    pub fn score(&self, model: &Model) -> Result<Scores> {
        self.score_by(model, |_, input| Pass::new(model, input, &mut NoHook)?.run())
    }

    /// [`Self::score`] of the final states that `run` gives for each batch.
    pub fn score_by(
        &self,
        model: &Model,
        mut run: impl FnMut(&Prompts, &Input) -> Result<Tensor>,
    ) -> Result<Scores> {
        let mut scores = Scores::empty(self.inputs());
        for batch in self.batches(model) {
            let batch = batch?;
            batch.record(model, &run(&batch.prompts, &batch.input)?, &mut scores)?;
        }
        Ok(scores)
    }
}

/// From three tensors with a value for each read-out.
fn readouts(losses: &Tensor, right: &Tensor, right_among_choices: &Tensor) -> Result<Vec<Readout>> {
    let losses = Vec::<f64>::try_from(losses.f_to_kind(Kind::Double)?)?;
    let hits = to_vec(right)?.into_iter().zip(to_vec(right_among_choices)?);
    let readout = |(loss, (right, among_choices)): (f64, (f32, f32))| Readout {
        loss,
        is_right: right > 0.0,
        is_right_among_choices: among_choices > 0.0,
    };
    Ok(losses.into_iter().zip(hits).map(readout).collect())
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

    fn judge(&self, model: &Model, states: &Tensor) -> Result<Vec<Readout>> {
        let (mut classes, mut wanted, mut answers) = (Vec::new(), Vec::<f32>::new(), Vec::new());
        for &index in &self.indices {
            match &self.eval_set.examples[index].target {
                Target::Classes(own) => classes.extend(own.iter().map(|&class| i64::from(class))),
                Target::Distribution(own) => wanted.extend(own),
                Target::Answers(own) => answers.push(own),
            }
        }
        if let Some(objective) = self.eval_set.objective {
            let scorer = Scorer::new(model, objective, &answers, states)?.with(self.eval_set.custom.as_ref());
            let values = scorer.score(states)?.f_get(0)?;
            let margins = match matches!(objective, Objective::LogProbability | Objective::Probability)
                && self.eval_set.has_answers
            {
                true => scorer
                    .score_as(Objective::LogitDifference, states, model::Backward::Gradient)?
                    .f_get(0)?,
                false => values.shallow_clone(),
            };
            let right = margins.f_gt(0.0)?;
            return readouts(&values.f_neg()?, &right, &right);
        }
        let (rows, device, mut all) = (self.counted(states)?, model.device(), Vec::new());
        let pieces = |whole: &Tensor| whole.f_to_device(device)?.f_split(model.logit_rows(), 0);
        if classes.is_empty() {
            let wanted = Tensor::f_from_slice(&wanted)?.f_view([rows.size2()?.0, -1])?;
            for (rows, wanted) in pieces(&rows)?.iter().zip(pieces(&wanted)?) {
                let (wanted, predicted) =
                    (Softmax::from_log_probabilities(wanted), Softmax::of(model.logits(rows)?)?);
                let right = predicted.likeliest()?.f_eq_tensor(&wanted.likeliest()?)?;
                all.extend(readouts(&wanted.divergence_to(&predicted)?, &right, &right)?);
            }
            return Ok(all);
        }
        let choices = Vec::from_iter(self.eval_set.choices.iter().map(|&class| i64::from(class)));
        let choices = Tensor::f_from_slice(&choices)?.f_to_device(device)?;
        for (rows, classes) in pieces(&rows)?.iter().zip(&pieces(&Tensor::f_from_slice(&classes)?)?) {
            let predicted = Softmax::of(model.logits(rows)?)?;
            let likeliest = predicted.likeliest()?;
            let chosen = match self.eval_set.choices.is_empty() {
                true => likeliest.shallow_clone(),
                false => predicted.likeliest_among(&choices)?,
            };
            let each_row = Tensor::f_arange(rows.size2()?.0, (Kind::Int64, device))?;
            let losses = predicted.log_probabilities(&each_row, classes)?.f_neg()?;
            all.extend(readouts(&losses, &likeliest.f_eq_tensor(classes)?, &chosen.f_eq_tensor(classes)?)?);
        }
        Ok(all)
    }

    /// Writes each example's score into the example's place in `scores`.
    pub fn record(&self, model: &Model, states: &Tensor, scores: &mut Scores) -> Result<()> {
        let (eval_set, mut all) = (self.eval_set, self.judge(model, states)?.into_iter());
        for &index in &self.indices {
            let (example, own) =
                (&eval_set.examples[index], Vec::from_iter(all.by_ref().take(eval_set.readouts(index))));
            let questions = match (eval_set.has_answers, &example.answer) {
                (true, answer) => Vec::from_iter(answer.clone().map(|answer| &own[answer])),
                (false, _) if eval_set.objective.is_some() => Vec::new(),
                (false, _) => own.chunks(1).collect(),
            };
            let count = |is_right: fn(&Readout) -> bool| {
                questions.iter().filter(|readouts| readouts.iter().all(is_right)).count()
            };
            scores.examples[index] = ExampleScore {
                loss: own.iter().map(|readout| readout.loss).sum::<f64>() as f32,
                fact: example.fact_hash(),
                readouts: own.len(),
                asked: questions.len(),
                right: count(|readout| readout.is_right),
                restricted_right: (!eval_set.choices.is_empty())
                    .then(|| count(|readout| readout.is_right_among_choices)),
            };
            if !scores.examples[index].loss.is_finite() {
                return Err(Error::NotFinite(format!(
                    "the model gives NaN or infinity on input {} of {}; check its weights, or copy them again",
                    example.number, eval_set.source
                )));
            }
        }
        Ok(())
    }
}
