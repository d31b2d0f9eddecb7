//! A clean and a corrupted prompt with their answers and named spans.

use std::collections::BTreeMap;

use super::{Alignment, Noise, Side};
use data::random::stable_hash;
use model::Prompt;

/// Each token of an answer, with the read-out at which it is predicted.
pub type Answer = Vec<(usize, u32)>;

/// What sets a pair's corrupted run apart from its clean run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Corruption {
    /// It reads the corrupted prompt.
    Prompt,
    /// It reads the clean prompt, with noise.
    Noise(Noise),
    /// Nothing does, since no corrupted prompt was given.
    Missing,
}

/// Two prompts, and the answers to the clean one.
#[derive(Clone, Debug, PartialEq)]
pub struct Pair {
    /// The pair's place among those that were given, from 0.
    pub index: usize,
    /// The pair's name in messages, such as `row 2 (line 3)`.
    pub row: String,
    /// The prompt on which the model should give the correct answer.
    pub clean: Prompt,
    /// The prompt with the cue changed; under any other corruption, the clean prompt again.
    pub corrupted: Prompt,
    pub corruption: Corruption,
    /// `None` if the prompts line up by position.
    pub alignment: Option<Alignment>,
    /// The correct alternatives, and the incorrect ones, if any.
    pub answers: [Vec<Answer>; 2],
    /// The clean prompt's token indices in each of the set's spans, in order.
    pub spans: Vec<Vec<usize>>,
    /// The pair's template, or whatever else it shares with pairs that are no independent evidence.
    pub group: Option<String>,
    /// For each answer that lacks a leading space: its first token without the space, and its first token with the
    /// space.
    pub with_space: Vec<[u32; 2]>,
}

impl Pair {
    /// With `continues`, an answer's later tokens are predicted from its earlier ones; otherwise each has a
    /// read-out of the prompt's.
    pub fn new(row: String, mut prompts: [Prompt; 2], answers: &[Vec<Vec<u32>>; 2], continues: bool) -> Self {
        let mut branches = BTreeMap::new();
        let mut place = |tokens: &Vec<u32>| -> Answer {
            let second = match tokens.split_last() {
                Some((_, before)) if continues && !before.is_empty() => *branches
                    .entry(before.to_vec())
                    .or_insert_with(|| prompts.each_mut().map(|prompt| prompt.branch(before))[0]),
                _ => 1,
            };
            [0].into_iter().chain(second..).zip(tokens.iter().copied()).collect()
        };
        let answers = answers.each_ref().map(|alternatives| alternatives.iter().map(&mut place).collect());
        let [clean, corrupted] = prompts;
        let (index, alignment, spans, group, with_space) = Default::default();
        let corruption = Corruption::Prompt;
        Self { index, row, clean, corrupted, corruption, alignment, answers, spans, group, with_space }
    }

    pub fn prompt(&self, side: Side) -> &Prompt {
        [&self.clean, &self.corrupted][side as usize]
    }

    /// The number of tokens in the longer prompt, with the beginnings of long answers.
    pub fn longest(&self) -> usize {
        self.clean.tokens.len().max(self.corrupted.tokens.len())
    }

    /// One prompt's token indices in a span.
    pub fn span(&self, side: Side, span: usize) -> &[usize] {
        let alignment = self.alignment.as_ref().filter(|_| side == Side::Corrupted);
        &alignment.map_or(&self.spans, |alignment| &alignment.corrupted_spans)[span]
    }

    /// The token of the other prompt that stands for a token of this side. A patch takes its value from there.
    pub fn source(&self, side: Side, index: usize) -> usize {
        let Some(Alignment { sources, .. }) = &self.alignment else { return index };
        let (own, other) = (&sources[side as usize], &sources[side.other() as usize]);
        // The beginnings of long answers follow both prompts alike.
        own.get(index).copied().unwrap_or_else(|| index - own.len() + other.len())
    }

    pub fn has_corruption(&self) -> bool {
        self.corruption != Corruption::Missing
    }

    pub fn noise(&self) -> Option<Noise> {
        if let Corruption::Noise(noise) = self.corruption { Some(noise) } else { None }
    }

    /// The token indices that noise on a span reaches. The beginnings of long answers get none.
    pub fn noised(&self, span: usize) -> impl Iterator<Item = usize> {
        let length = self.clean.tokens().len();
        self.spans[span].iter().copied().filter(move |&index| index < length)
    }

    /// False for a copy of a pair that differs only in its noise.
    pub fn is_first_draw(&self) -> bool {
        self.noise().is_none_or(|noise| noise.draw == 0)
    }

    /// The tokens of the first correct answer and of any first incorrect one; for a classifier, their classes.
    pub fn first_answers(&self) -> [Vec<u32>; 2] {
        self.answers
            .each_ref()
            .map(|answers| answers.iter().take(1).flatten().map(|&(_, token)| token).collect())
    }

    /// The indices at which the clean prompt differs from the corrupted run's input. Before the first of them, the two
    /// line up by position.
    pub fn changed(&self) -> impl Iterator<Item = usize> {
        self.changed_in(Side::Clean)
    }

    pub(super) fn changed_in(&self, side: Side) -> impl Iterator<Item = usize> {
        let (own, other) = (self.prompt(side), self.prompt(side.other()));
        let differs = move |&index: &usize| {
            let source = self.source(side, index);
            let in_step = index.checked_sub(1).map_or(0, |before| self.source(side, before) + 1);
            source != in_step
                || own.slots().zip(other.slots()).any(|(a, b)| a[index] != b[source])
                || self.noise().is_some_and(|noise| self.noised(noise.span).any(|own| own == index))
        };
        (0..own.tokens.len()).filter(differs)
    }

    /// A hash that is the same for any pair of these two prompts, in either order, and in every release.
    pub fn key(&self) -> u64 {
        let mut hashes = [&self.clean, &self.corrupted].map(|prompt| {
            stable_hash(
                prompt.tokens().iter().chain(prompt.summed.iter().flatten()).map(|&token| u64::from(token)),
            )
        });
        hashes.sort_unstable();
        stable_hash(hashes)
    }
}

#[test]
fn answers_that_begin_alike_share_a_branch() {
    let prompts = [Prompt::new(vec![1, 2]), Prompt::new(vec![1, 3])];
    let pair = Pair::new(
        String::new(),
        prompts,
        &[vec![vec![7, 8], vec![7, 9]], vec![vec![4], vec![5, 6, 7]]],
        true,
    );
    assert_eq!(pair.corrupted.tokens, [1, 3, 7, 5, 6]);
    assert_eq!((&pair.clean.positions[..], pair.clean.tokens()), (&[0, 1, 2, 2, 3][..], &[1, 2][..]));
    assert_eq!(pair.answers[0], [vec![(0, 7), (1, 8)], vec![(0, 7), (1, 9)]]);
    assert_eq!(pair.answers[1], [vec![(0, 4)], vec![(0, 5), (2, 6), (3, 7)]]);
}

#[test]
fn noise_spares_the_tokens_of_an_answer() {
    let prompts = [Prompt::new(vec![1, 2]), Prompt::new(vec![1, 2])];
    let mut pair = Pair::new(String::new(), prompts, &[vec![vec![7, 8, 9]], Vec::new()], true);
    pair.spans = vec![pair.clean.readouts.clone()];
    pair.corruption = Corruption::Noise(Noise { span: 0, deviation: 1.0, seed: 1, draw: 0 });
    assert_eq!(pair.spans[0], [1, 2, 3]);
    assert!(pair.noised(0).eq([1]) && pair.changed().eq([1]));
}
