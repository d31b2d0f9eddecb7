//! Pairs as text, before any model has tokenised them.

use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextPair {
    /// The pair's name in messages.
    pub row: String,
    /// The clean prompt and the corrupted one.
    pub prompts: [String; 2],
    /// The second sentence of each, for a model that reads two.
    pub second_sentences: Option<[String; 2]>,
    /// The correct alternatives, and the incorrect ones.
    pub answers: [Vec<String>; 2],
    /// Named ranges of bytes in the clean prompt.
    pub spans: Vec<(String, Range<usize>)>,
}

/// Clean and corrupted prompts with their answers, from [a file](TextPairs::read) or a [task](super::Task).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextPairs {
    pub source: String,
    /// At least one; all name the same spans, in the same order.
    pub pairs: Vec<TextPair>,
}

impl TextPairs {
    pub const MAX_PAIRS: usize = 100_000;

    /// Keeps only the first `count` pairs, and at least one.
    pub fn truncate(&mut self, count: usize) {
        self.pairs.truncate(count.max(1));
    }
}
