//! A clean and a corrupted prompt whose tokens line up, with their answers and named spans.

use std::collections::{BTreeMap, HashMap};

use data::random::stable_hash;
use model::Prompt;

/// Each token of an answer, with the read-out at which it is predicted.
pub type Answer = Vec<(usize, u32)>;

/// Two prompts of one length, and the answers to the clean one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    /// The pair's name in messages, such as `row 2 (line 3)`.
    pub row: String,
    /// The prompt on which the model should give the correct answer.
    pub clean: Prompt,
    /// The prompt with the cue changed.
    pub corrupted: Prompt,
    /// The correct alternatives, and the incorrect ones.
    pub answers: [Vec<Answer>; 2],
    /// The token indices in each of the set's spans.
    pub spans: Vec<Vec<usize>>,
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
        Self { row, clean, corrupted, answers, spans: Vec::new(), with_space: Vec::new() }
    }

    /// The tokens of the first correct answer and of the first incorrect one; for a classifier, their classes.
    pub fn first_answers(&self) -> [Vec<u32>; 2] {
        self.answers.each_ref().map(|answers| answers[0].iter().map(|&(_, token)| token).collect())
    }

    /// The indices at which the two prompts differ.
    pub fn changed(&self) -> impl Iterator<Item = usize> {
        let differs = |&index: &usize| {
            self.clean.slots().zip(self.corrupted.slots()).any(|(a, b)| a[index] != b[index])
        };
        (0..self.clean.tokens.len()).filter(differs)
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

/// Pairs as one model's tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PairSet {
    /// The file or task that the pairs came from.
    pub source: String,
    /// At least one.
    pub pairs: Vec<Pair>,
    /// The names of the spans that every pair has.
    pub spans: Vec<String>,
    /// Warnings from tokenising the pairs.
    pub warnings: Vec<String>,
}

impl PairSet {
    /// A number for each pair, from 0 up, which pairs of the same two prompts share, in either order.
    pub fn groups(&self) -> Vec<usize> {
        let mut numbers = HashMap::new();
        let number = |pair: &Pair| {
            let next = numbers.len();
            *numbers.entry(pair.key()).or_insert(next)
        };
        self.pairs.iter().map(number).collect()
    }

    /// How many pairs differ in their prompts. Intervals resample these, since a copy is no further evidence.
    pub fn distinct(&self) -> usize {
        self.groups().into_iter().max().map_or(0, |last| last + 1)
    }

    /// The pairs that pass a test; there may be none.
    pub fn filter(&self, mut is_kept: impl FnMut(&Pair) -> bool) -> Self {
        let pairs = self.pairs.iter().filter(|pair| is_kept(pair)).cloned().collect();
        Self {
            source: self.source.clone(),
            pairs,
            spans: self.spans.clone(),
            warnings: self.warnings.clone(),
        }
    }

    /// For a message: the first few rows' names, and how many more there are. `None` if there are no rows.
    pub(crate) fn name_rows<'a>(rows: impl IntoIterator<Item = &'a str>) -> Option<String> {
        const NAMED: usize = 5;
        let rows = Vec::from_iter(rows);
        let more =
            if rows.len() > NAMED { format!(" and {} more", rows.len() - NAMED) } else { String::new() };
        (!rows.is_empty()).then(|| rows[..rows.len().min(NAMED)].join(", ") + &more)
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
