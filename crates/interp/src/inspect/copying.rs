//! How often a head's output-value circuit maps a token to its own logit (Wang et al., arXiv 2211.00593).

use serde::Serialize;

use super::Unembedding;
use hub::Checkpoint;

const TOP_RANKS: usize = 5;
/// Shorter runs of letters are mostly pieces of words.
const SHORTEST_WORD: usize = 3;

/// Where a token's own logit ranks among all that the head adds when it attends to that token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OwnRank {
    Top,
    Between,
    Bottom,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Copying {
    /// `all`, `capitalised`, `lower-case`, `numbers` or `answers`.
    pub kind: &'static str,
    pub tokens: usize,
    /// The share of the tokens whose own logit is among the few that they raise most.
    pub copied: f64,
    /// The share whose own logit is among the few that they lower most.
    pub suppressed: f64,
}

impl Unembedding {
    /// How many logits count as the top, or the bottom: five, unless the vocabulary is tiny.
    pub fn top_ranks(&self) -> usize {
        TOP_RANKS.min(self.classes() / 2).max(1)
    }

    /// The share of tokens that a random head would copy.
    pub fn chance_of_copying(&self) -> f64 {
        self.top_ranks() as f64 / self.classes() as f64
    }

    fn classes(&self) -> usize {
        self.weights.size()[1] as usize
    }
}

fn kind_of(token: &str) -> Option<&'static str> {
    let (token, mut letters) = (token.trim(), token.trim().chars());
    if token.parse::<u64>().is_ok() {
        return Some("numbers");
    }
    let first = letters.next().filter(|first| first.is_alphabetic())?;
    let is_word = token.chars().count() >= SHORTEST_WORD && letters.all(char::is_lowercase);
    is_word.then_some(if first.is_uppercase() { "capitalised" } else { "lower-case" })
}

impl Copying {
    /// `None` if there is no token.
    pub(super) fn of(kind: &'static str, ranks: impl IntoIterator<Item = OwnRank>) -> Option<Self> {
        let ranks = Vec::from_iter(ranks);
        let share = |end| ranks.iter().filter(|&&rank| rank == end).count() as f64 / ranks.len() as f64;
        let [copied, suppressed] = [OwnRank::Top, OwnRank::Bottom].map(share);
        (!ranks.is_empty()).then_some(Self { kind, tokens: ranks.len(), copied, suppressed })
    }

    /// A row for all the tokens, and one for each kind that occurs among them.
    pub(super) fn by_kind(checkpoint: &Checkpoint, ids: &[u32], ranks: &[OwnRank]) -> Vec<Self> {
        let kinds = Vec::from_iter(ids.iter().map(|&id| kind_of(&checkpoint.text_of(id))));
        let row = |kind| {
            let tokens = kinds.iter().zip(ranks).filter(|(own, _)| kind == "all" || **own == Some(kind));
            Self::of(kind, tokens.map(|(_, &rank)| rank))
        };
        ["all", "capitalised", "lower-case", "numbers"].into_iter().filter_map(row).collect()
    }
}
