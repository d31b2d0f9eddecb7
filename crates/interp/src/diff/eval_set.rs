//! The inputs on which a skill is measured, with their right answers.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::Range,
};

use super::{Metric, Scores};
use crate::{
    causal::{CustomObjective, Objective},
    prompts::{Answer, LeftOut, PairSet},
};
use data::{Result, analysis::PromptEstimate, error::require, random::stable_hash};
use model::Prompt;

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
    /// The read-outs that must all be right for the answer to be; `None` for a text without an answer.
    pub answer: Option<Range<usize>>,
    /// A hash of whom the example is about, if its text has a span `subject` or `person`.
    pub subject: Option<u64>,
}

impl Example {
    /// What the wordings of one fact share: the subject and the answer. They are one piece of evidence, and learning
    /// one in order to be tested on another would be no test. An example without a subject is known by its tokens.
    pub fn fact(&self) -> (u64, &[u32]) {
        (self.subject.unwrap_or_else(|| self.prompt_hash()), self.answer_classes().unwrap_or_default())
    }

    fn prompt_hash(&self) -> u64 {
        stable_hash(self.prompt.slots().flatten().map(|&id| u64::from(id)))
    }

    pub(super) fn fact_hash(&self) -> u64 {
        let (subject, answer) = self.fact();
        stable_hash([subject].into_iter().chain(answer.iter().map(|&class| class.into())))
    }

    fn answer_classes(&self) -> Option<&[u32]> {
        let Target::Classes(classes) = &self.target else { return None };
        classes.get(self.answer.clone()?)
    }
}

/// The smaller half of the distinct keys.
fn lower_half<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeSet<K> {
    let keys = BTreeSet::from_iter(keys);
    let half = keys.len() / 2;
    keys.into_iter().take(half).collect()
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
    /// Whether any example has an answer. The accuracy then counts those examples alone, and otherwise every read-out.
    pub has_answers: bool,
    /// What a report says that the accuracy is of, such as `answers`.
    pub accuracy_of: String,
    /// The tokens or classes among which the restricted accuracy lets a model choose, in order. By default they are
    /// those of the answers. There are none if that leaves no choice.
    pub choices: Vec<u32>,
    /// Whether an encoder's prompts begin with `[CLS]` and end with `[SEP]`.
    pub has_cls_and_sep: bool,
    /// Whether every token of some text is scored.
    pub has_whole_texts: bool,
    /// What a user should know of the inputs.
    pub warnings: Vec<String>,
    pub left_out: LeftOut,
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
            // A pair is answered rightly if its correct answer is likelier than its incorrect one.
            answer: (objective != Objective::Custom && !pair.answers[1].is_empty()).then_some(0..1),
            subject: None,
        };
        let examples = pairs.pairs.iter().zip(1..).map(example).collect();
        let eval_set = Self {
            objective: Some(objective),
            custom: custom.cloned(),
            has_cls_and_sep: pairs.pairs.iter().all(|pair| pair.clean.summed.is_empty()),
            warnings: pairs.warnings.clone(),
            left_out: pairs.left_out.clone(),
            ..Self::new(pairs.source.clone(), measure, examples)
        };
        Ok(eval_set.without_repeats())
    }

    pub fn new(source: String, measure: String, examples: Vec<Example>) -> Self {
        let (objective, custom, warnings) = (None, None, Vec::new());
        let choices =
            BTreeSet::from_iter(examples.iter().filter_map(Example::answer_classes).flatten().copied());
        let has_answers = examples.iter().any(|example| example.answer.is_some());
        Self {
            has_answers,
            accuracy_of: if has_answers { "answers" } else { "predictions" }.to_owned(),
            choices: if choices.len() > 1 { Vec::from_iter(choices) } else { Vec::new() },
            left_out: LeftOut::default(),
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

    /// Some of the examples, which are scored as in the whole set, with the same choices.
    #[must_use]
    pub fn subset(&self, indices: &[usize]) -> Self {
        Self { examples: indices.iter().map(|&index| self.examples[index].clone()).collect(), ..self.clone() }
    }

    /// The indices of two halves: one to fit something on, and one to test it. The wordings of one [`Example::fact`] stay
    /// together, as do equal prompts without a subject. The order of the examples plays no part.
    pub fn halves(&self) -> [Vec<usize>; 2] {
        let prompts = lower_half(self.examples.iter().map(Example::prompt_hash));
        let facts = lower_half(self.examples.iter().filter(|one| one.subject.is_some()).map(Example::fact));
        let is_first = |one: &Example| match one.subject {
            Some(_) => facts.contains(&one.fact()),
            None => prompts.contains(&one.prompt_hash()),
        };
        (0..self.inputs()).partition::<Vec<_>, _>(|&index| is_first(&self.examples[index])).into()
    }

    /// The accuracy of always giving the commonest answer; `None` unless the answers are tokens or classes.
    pub fn chance(&self) -> Option<f64> {
        let mut counts = HashMap::<_, usize>::new();
        self.examples
            .iter()
            .filter_map(Example::answer_classes)
            .for_each(|answer| *counts.entry(answer).or_default() += 1);
        Some(*counts.values().max()? as f64 / counts.values().sum::<usize>() as f64)
    }

    /// Whether each of an example's tokens is a sink, where heads put the attention that they have no use for.
    pub(super) fn sinks(&self, index: usize, is_causal: bool) -> Vec<bool> {
        crate::observe::sinks(self.examples[index].prompt.tokens(), is_causal, self.has_cls_and_sep)
    }

    /// The number of an example's read-outs that are scored.
    pub(super) fn readouts(&self, index: usize) -> usize {
        if self.objective.is_some() { 1 } else { self.examples[index].prompt.readouts.len() }
    }

    /// The mean of what is measured: the loss, or on pairs the objective.
    pub fn value(&self, scores: &Scores) -> PromptEstimate {
        let sign = if self.objective.is_some() { -1.0 } else { 1.0 };
        scores
            .ratio(
                Metric::Loss,
                scores.terms(Metric::Loss).map(|(loss, readouts)| (sign * loss, readouts as f64)),
            )
            .unwrap_or(PromptEstimate { mean: f64::NAN, low: None, high: None })
    }
}
