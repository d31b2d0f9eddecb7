//! Accuracy and loss on a set of examples.

use std::collections::HashMap;

use serde::Serialize;

use crate::ExampleSet;
use data::{Result, interrupt, names::named_enum};
use hub::Checkpoint;
use interp::prompts::Masks;
use train::{
    Sequence,
    engine::{Batch, Verdict, judge},
};

/// The tokens that are scored at once.
const CHUNK: usize = 8192;

named_enum! {
    /// What an accuracy counts.
    pub enum Counted as "kind of accuracy" {
        /// Examples in which every token of the answer is the likeliest, given the true tokens before it.
        Answers = "answers",
        /// Target tokens that are the likeliest, in examples that have no answer.
        Tokens = "tokens",
    }
}

/// How a model did on some examples.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Score {
    pub accuracy: f64,
    /// The mean cross-entropy of a target token, in nats.
    pub loss: f64,
    /// The share of all target tokens that are the likeliest.
    pub token_accuracy: f64,
    /// The accuracy of the best constant guess.
    pub chance: f64,
    /// `answers` if any example has an answer or a label; then only those examples count in `accuracy`.
    pub accuracy_of: Counted,
    pub examples: usize,
    /// The accuracy of a model that may choose only among the tokens of the whole set's answers, if it has several.
    pub restricted_accuracy: Option<f64>,
}

/// An example as it is scored, with masks that are the same each time.
#[derive(Clone, Debug)]
pub(super) struct Scored {
    pub sequence: Sequence,
    has_answer: bool,
}

impl Scored {
    pub fn of(set: &ExampleSet, index: usize, checkpoint: &Checkpoint) -> Result<Self> {
        let tokenized = set.tokenized(index, checkpoint, Masks::Fixed)?;
        Ok(Self { sequence: tokenized.sequence, has_answer: tokenized.has_answer })
    }
}

/// How often each answer or token was asked for, and how often the model was right.
#[derive(Default)]
struct Tally<K> {
    asked: HashMap<K, usize>,
    right: usize,
}

impl<K: Eq + std::hash::Hash> Tally<K> {
    fn add(&mut self, key: K, is_right: bool) {
        *self.asked.entry(key).or_default() += 1;
        self.right += usize::from(is_right);
    }

    fn total(&self) -> f64 {
        self.asked.values().sum::<usize>() as f64
    }

    fn accuracy_and_chance(&self) -> (f64, f64) {
        let commonest = self.asked.values().max().copied().unwrap_or(0);
        (self.right as f64 / self.total(), commonest as f64 / self.total())
    }
}

/// Scores the examples at some indices, which `example` tokenises. `progress` is told the share that is done.
pub(super) fn score(
    mut judge: impl FnMut(&Batch) -> Result<Vec<Vec<Verdict>>>,
    set: &ExampleSet,
    count: usize,
    example: impl Fn(usize) -> Result<Scored>,
    progress: &dyn Fn(f64),
) -> Result<Score> {
    let (mut answers, mut tokens, mut loss) = (Tally::default(), Tally::default(), 0.0);
    let (choices, mut right_among_choices) = (set.choices(), 0);
    let (indices, size) = (set.sample(count), CHUNK.div_ceil(set.longest().max(1)));
    for (done, chunk) in indices.chunks(size).enumerate() {
        interrupt::check()?;
        progress((done * size) as f64 / indices.len() as f64);
        let examples = chunk.iter().map(|&index| example(index).map(|one| (one.sequence, one.has_answer)));
        let (sequences, have_answers): (Vec<_>, Vec<_>) = examples.collect::<Result<_>>()?;
        let verdicts = judge(&Batch { choices: choices.clone(), ..Batch::of(&sequences)? })?;
        for ((Sequence { targets, .. }, has_answer), verdicts) in
            sequences.into_iter().zip(have_answers).zip(verdicts)
        {
            for (&target, &Verdict { loss: own, is_right, .. }) in targets.iter().zip(&verdicts) {
                tokens.add(target, is_right);
                loss += f64::from(own);
            }
            if has_answer {
                answers.add(targets, verdicts.iter().all(|verdict| verdict.is_right));
                right_among_choices +=
                    u32::from(verdicts.iter().all(|verdict| verdict.is_right_among_choices));
            }
        }
    }
    let (accuracy_of, (accuracy, chance)) = match answers.asked.is_empty() {
        true => (Counted::Tokens, tokens.accuracy_and_chance()),
        false => (Counted::Answers, answers.accuracy_and_chance()),
    };
    Ok(Score {
        accuracy,
        loss: loss / tokens.total(),
        token_accuracy: tokens.accuracy_and_chance().0,
        chance,
        accuracy_of,
        examples: indices.len(),
        restricted_accuracy: (!choices.is_empty() && accuracy_of == Counted::Answers)
            .then(|| f64::from(right_among_choices) / answers.total()),
    })
}

impl Score {
    /// A checkpoint's score on at most `count` examples of a set that has been fitted to it. They are spread over the
    /// set, and are those that training scores at that count.
    pub fn of(
        checkpoint: &Checkpoint,
        set: &ExampleSet,
        count: usize,
        progress: &dyn Fn(f64),
    ) -> Result<Self> {
        score(
            |batch| judge(&checkpoint.model, batch),
            set,
            count,
            |index| Scored::of(set, index, checkpoint),
            progress,
        )
    }
}
