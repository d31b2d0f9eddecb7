//! What a set of pairs has in common at each token position.

use super::{Pair, PairSet};

/// What is true at one position of every clean prompt that reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedPosition<'a> {
    /// How many pairs reach the position.
    pub pairs: usize,
    /// Whether all of those pairs have the same token there.
    pub has_one_token: bool,
    /// The first span that holds the position in all of those pairs.
    pub span: Option<&'a str>,
}

impl PairSet {
    /// The tokens of the longest clean prompt, and what each of its positions shares with the other prompts.
    pub fn shared_positions(&self) -> (&[u32], Vec<SharedPosition<'_>>) {
        let longest = self
            .pairs
            .iter()
            .map(|pair| pair.clean.tokens())
            .max_by_key(|tokens| tokens.len())
            .unwrap_or(&[]);
        let shared = |(index, token): (usize, &u32)| {
            let reaching: Vec<&Pair> = self
                .pairs
                .iter()
                .filter(|pair| pair.is_first_draw() && index < pair.clean.tokens().len())
                .collect();
            let holds =
                |&span: &usize| reaching.iter().all(|pair| pair.spans[span].binary_search(&index).is_ok());
            SharedPosition {
                pairs: reaching.len(),
                has_one_token: reaching.iter().all(|pair| pair.clean.tokens[index] == *token),
                span: (0..self.spans.len()).find(holds).map(|span| self.spans[span].as_str()),
            }
        };
        (longest, longest.iter().enumerate().map(shared).collect())
    }
}
