//! From a model's final states to one differentiable number for each prompt.

use std::sync::Arc;

use ndarray::Array4;
use tch::{Kind, Tensor};

use crate::prompts::{Answer, PairSet};
use data::{
    Result,
    error::{require, usage},
    names::named_enum,
    options::option_with,
};
use model::{Backward, Model, Softmax, convert::to_tensor};

named_enum! {
    /// What is measured on each prompt. An answer's probability is the product over its tokens, summed over its
    /// alternatives.
    pub enum Objective as "objective" {
        /// The log-probability of the correct answer minus that of the incorrect one.
        LogitDifference = "logit-difference",
        /// The probability of the correct answer minus that of the incorrect one.
        ProbabilityDifference = "probability-difference",
        /// The log-probability of the correct answer.
        LogProbability = "log-probability",
        /// The probability of the correct answer.
        Probability = "probability",
        /// The KL divergence from the untouched clean run's prediction to this run's, at the first read-out.
        Kl = "kl",
        /// A [`CustomObjective`].
        Custom = "custom",
    }
}

impl Objective {
    /// What is measured unless the user says otherwise. Causal tracing reports probabilities.
    pub fn usual(pairs: &PairSet) -> Self {
        match (pairs.noise(), pairs.has_incorrect()) {
            (Some(_), _) => Self::Probability,
            (None, true) => Self::LogitDifference,
            (None, false) => Self::LogProbability,
        }
    }
}

type Function = dyn Fn(&Tensor, Option<[Tensor; 2]>) -> Result<Tensor> + Send + Sync;

/// A function of your own from logits to one number for each prompt.
#[derive(Clone)]
pub struct CustomObjective(Arc<Function>);

impl CustomObjective {
    /// The function gets the logits at the first read-out, `[row, class]`, for prompts in any order and number. If
    /// every answer is one token, it also gets each row's correct and incorrect one, `[row]`. It returns `[row]`.
    pub fn new(
        function: impl Fn(&Tensor, Option<[Tensor; 2]>) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(function))
    }
}

impl std::fmt::Debug for CustomObjective {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("CustomObjective")
    }
}

/// An objective, bound to the answers of one batch. States are `[copies × input, read-out, width]`.
pub struct Scorer<'a> {
    model: &'a Model,
    objective: Objective,
    /// `readouts`, `tokens` and `is_padding` are `[input, correct or incorrect, alternative, token]`.
    readouts: Tensor,
    tokens: Tensor,
    is_padding: Tensor,
    has_incorrect: bool,
    /// For KL, the clean run's prediction, `[input, class]`.
    clean: Option<Softmax>,
    pub custom: Option<CustomObjective>,
}

impl<'a> Scorer<'a> {
    /// `clean` are the untouched clean run's final states.
    pub fn new(
        model: &'a Model,
        objective: Objective,
        answers: &[&[Vec<Answer>; 2]],
        clean: &Tensor,
    ) -> Result<Self> {
        let has_incorrect = answers.iter().all(|sides| !sides[1].is_empty());
        require!(
            has_incorrect
                || !matches!(objective, Objective::LogitDifference | Objective::ProbabilityDifference),
            "the objective {objective} needs an incorrect answer, and the pairs have none; add a column `incorrect`, or give {}",
            option_with("objective", Objective::LogProbability)
        );
        let sides = || answers.iter().flat_map(|sides| sides.iter());
        let most = (sides().map(Vec::len).max(), sides().flatten().map(Vec::len).max());
        let shape = (answers.len(), 2, most.0.unwrap_or(1), most.1.unwrap_or(1));
        let terms = Array4::from_shape_fn(shape, |(input, side, alternative, token)| {
            answers[input][side].get(alternative).and_then(|answer| answer.get(token)).copied()
        });
        let device = model.device();
        let reference = || Softmax::of(model.logits(&clean.f_select(1, 0)?)?);
        Ok(Self {
            model,
            objective,
            readouts: to_tensor(terms.mapv(|term| term.map_or(0, |term| term.0 as i64)).view(), device)?,
            tokens: to_tensor(terms.mapv(|term| term.map_or(0, |term| i64::from(term.1))).view(), device)?,
            is_padding: to_tensor(terms.mapv(|term| term.is_none()).view(), device)?,
            has_incorrect,
            clean: (objective == Objective::Kl).then(reference).transpose()?,
            custom: None,
        })
    }

    /// Sets the function that [`Objective::Custom`] stands for.
    pub fn with(self, custom: Option<&CustomObjective>) -> Self {
        Self { custom: custom.cloned(), ..self }
    }

    /// The custom objective, `[copy, input]`.
    fn call_custom(&self, copies: &Tensor, backward: Backward) -> Result<Tensor> {
        let CustomObjective(function) = self.custom.as_ref().ok_or_else(|| {
            usage!("a custom objective is a function, given from Python or Rust; choose another objective")
        })?;
        let (count, inputs, ..) = copies.size4()?;
        let logits = self.model.logits_with(&copies.f_select(2, 0)?.f_flatten(0, 1)?, backward)?;
        let side = |side| self.tokens.f_select(1, side)?.f_flatten(0, -1)?.f_repeat([count]);
        let has_two_tokens = self.has_incorrect && self.tokens.numel() as i64 == 2 * inputs;
        let answers = if has_two_tokens { Some([side(0)?, side(1)?]) } else { None };
        let values = function(&logits, answers)?;
        require!(
            values.size() == [count * inputs],
            "the objective returned shape {:?} for logits of shape {:?}; return one number for each row, and take no mean",
            values.size(),
            logits.size()
        );
        require!(
            values.requires_grad() || !logits.requires_grad(),
            "the objective has no gradient, which this method needs; compute it from the logits with torch alone, or patch exactly"
        );
        let values = if logits.requires_grad() { values } else { values.f_detach()? };
        Ok(values.f_to_device_(logits.device(), Kind::Double, false, false)?.f_reshape([count, inputs])?)
    }

    /// The objective, `[copy, input]`.
    pub fn score(&self, states: &Tensor) -> Result<Tensor> {
        self.score_with(states, Backward::Gradient)
    }

    pub fn score_with(&self, states: &Tensor, backward: Backward) -> Result<Tensor> {
        self.score_as(self.objective, states, backward)
    }

    /// Scores by another objective than the scorer's own. KL works only if the scorer was made for KL.
    pub fn score_as(&self, objective: Objective, states: &Tensor, backward: Backward) -> Result<Tensor> {
        let (inputs, _, _, tokens) = self.tokens.size4()?;
        let copies = states.f_unflatten(0, [-1, inputs])?;
        let side = |answers: &Tensor, side| answers.f_select(2, side);
        if objective == Objective::LogitDifference && tokens == 1 {
            // The softmax's denominator cancels, so no other logit is needed.
            let answers = self.sum_up(&self.logits_of(&self.tokens, &copies, backward)?)?;
            return Ok(side(&answers, 0)?.f_sub(&side(&answers, 1)?)?);
        }
        let score = |copies: &Tensor| -> Result<Tensor> {
            if objective == Objective::Custom {
                return self.call_custom(copies, backward);
            }
            if let Some(clean) = self.clean.as_ref().filter(|_| objective == Objective::Kl) {
                return clean.divergence_to(&Softmax::of(
                    self.model.logits_with(&copies.f_select(2, 0)?, backward)?,
                )?);
            }
            let all = Softmax::of(self.model.logits_with(copies, backward)?)?;
            let each = |ids: &Tensor| ids.f_flatten(1, 3)?.f_expand([copies.size()[0], -1, -1], false);
            let terms = all.log_probabilities(&each(&self.readouts)?, &each(&self.tokens)?)?;
            let answers = self.sum_up(&terms.f_unflatten(2, &self.tokens.size()[1..])?)?;
            let (correct, incorrect) = (side(&answers, 0)?, side(&answers, 1)?);
            Ok(match objective {
                Objective::LogProbability => correct,
                Objective::Probability => correct.f_exp()?,
                Objective::ProbabilityDifference => correct.f_exp()?.f_sub(&incorrect.f_exp()?)?,
                _ => correct.f_sub(&incorrect)?,
            })
        };
        let pieces = copies.f_split((self.model.logit_rows() / (inputs * states.size3()?.1)).max(1), 0)?;
        Ok(Tensor::f_cat(&pieces.iter().map(score).collect::<Result<Vec<_>>>()?, 0)?)
    }

    /// `[1, input]`: above 0 where the correct answer is likelier than the incorrect one. Without an incorrect answer,
    /// above 0 where every token of a correct one is the likeliest.
    pub fn preference(&self, states: &Tensor) -> Result<Tensor> {
        if self.has_incorrect {
            return self.score_as(Objective::LogitDifference, states, Backward::Gradient);
        }
        let logits = self.model.logits(&states.f_unsqueeze(0)?)?;
        let is_likeliest = self.of_answers(&logits.f_sub(&logits.f_amax(-1, true)?)?)?.f_eq(0)?;
        let is_whole = is_likeliest.f_logical_or(&self.is_padding)?.f_all_dim(-1, false)?;
        let is_given = is_whole.f_logical_and(&self.is_padding.f_select(3, 0)?.f_logical_not()?)?;
        Ok(is_given.f_select(2, 0)?.f_any_dim(-1, false)?.f_to_kind(Kind::Double)?)
    }

    /// From `[copy, input, read-out, class]`, the answers' entries: `[copy, input, side, alternative, token]`.
    fn of_answers(&self, all: &Tensor) -> Result<Tensor> {
        let (count, _, _, classes) = all.size4()?;
        let index = self.readouts.f_mul_scalar(classes)?.f_add(&self.tokens)?.f_flatten(1, 3)?;
        let terms = all.f_flatten(2, 3)?.f_gather(2, &index.f_expand([count, -1, -1], false)?, false)?;
        Ok(terms.f_unflatten(2, &self.tokens.size()[1..])?)
    }

    /// At the first read-out of `[copy, input, read-out, width]`, the logits of some classes, `[input, …]`.
    pub fn logits_of(&self, classes: &Tensor, copies: &Tensor, backward: Backward) -> Result<Tensor> {
        let (head, flat) = (self.model.head()?, classes.f_flatten(1, -1)?);
        let features = head.features(&copies.f_select(2, 0)?, backward)?;
        let rows =
            Tensor::f_embedding(&head.logits.weight, &flat, -1, false, false)?.f_to_kind(features.kind())?;
        let logits = Tensor::f_einsum("cbd,bkd->cbk", &[features, rows], None::<i64>)?;
        let logits =
            head.logits.bias.iter().try_fold(logits, |logits, bias| logits.f_add(&bias.f_take(&flat)?))?;
        head.capped(logits.f_unflatten(2, &classes.size()[1..])?, backward)
    }

    /// From each token's log-probability, `[copy, input, side, alternative, token]`, to each side's.
    fn sum_up(&self, terms: &Tensor) -> Result<Tensor> {
        let alternatives =
            terms.f_masked_fill(&self.is_padding, 0.0)?.f_sum_dim_intlist(-1, false, Kind::Double)?;
        Ok(alternatives
            .f_masked_fill(&self.is_padding.f_select(3, 0)?, f64::NEG_INFINITY)?
            .f_logsumexp(-1, false)?)
    }
}
