//! Writing a task's prompts in one model's words.

use std::ops::Range;

use rand::{Rng, seq::IndexedRandom};

/// What a generator needs to know of the model that it writes for.
pub struct Wording<'a> {
    /// The token that stands for the answer, if the model fills in blanks.
    pub mask: Option<String>,
    /// A text's ids, with nothing added.
    pub encode: &'a dyn Fn(&str) -> Vec<u32>,
}

impl Wording<'_> {
    /// A random one of the words that is a single token, if the draws find one.
    pub(super) fn word(&self, words: &[&'static str], random: &mut impl Rng) -> Option<&'static str> {
        let single = |word: &&str| (self.encode)(&format!(" {word}")).len() == 1;
        (0..words.len()).filter_map(|_| words.choose(random).copied()).find(single)
    }

    /// Joins pieces, of which the named ones become spans. For a masked model, the blank and the ending follow.
    pub(super) fn write(
        &self,
        pieces: &[(&str, &str)],
        ending: &str,
    ) -> (String, Vec<(String, Range<usize>)>) {
        let (mut text, mut spans) = (String::new(), Vec::new());
        for &(name, piece) in pieces {
            if !name.is_empty() {
                spans.push((name.to_owned(), text.len()..text.len() + piece.len()));
            }
            text += piece;
        }
        (self.mask.as_ref().map_or(text.clone(), |mask| format!("{text} {mask}{ending}")), spans)
    }
}
