//! Seeded generators of pairs for three well-studied behaviours.

mod agreement;
mod greater_than;
mod ioi;
mod wording;

pub use wording::Wording;

use super::{TextPair, TextPairs};
use data::{
    Result,
    error::{require, usage},
    names::named_enum,
    random::{Purpose, stream},
};

/// How often a pair is drawn again when the tokenizer does not suit its words.
const ATTEMPTS: usize = 500;

named_enum! {
    /// A built-in source of pairs.
    pub enum Task as "task" {
        /// Indirect objects: "When Kate and Paul went to the park, Kate gave a book to" is followed by " Paul".
        Ioi = "ioi",
        /// "The siege lasted from the year 1732 to the year 17" is followed by a number above 32.
        GreaterThan = "greater-than",
        /// "The pilots near the teacher" is followed by " are".
        Agreement = "agreement",
    }
}

impl Task {
    /// Pair K depends on the seed and the tokenizer alone, not on how many are asked for.
    pub fn generate(self, count: usize, seed: u64, wording: &Wording<'_>) -> Result<TextPairs> {
        require!(
            (1..=TextPairs::MAX_PAIRS).contains(&count),
            "the number of pairs must be 1 to {}, not {count}",
            TextPairs::MAX_PAIRS
        );
        let draw = match self {
            Self::Ioi => ioi::draw,
            Self::GreaterThan => greater_than::draw,
            Self::Agreement => agreement::draw,
        };
        let pair = |index: usize| {
            let mut random = stream(seed, Purpose::TextPair, [index as u64, 0]);
            let pair = (0..ATTEMPTS).find_map(|_| draw(wording, &mut random)).ok_or_else(|| {
                usage!("this model's tokenizer does not split the words of `{self}` as the task needs; write a pairs file for it")
            })?;
            Ok(TextPair { row: format!("row {}", index + 1), ..pair })
        };
        Ok(TextPairs { source: self.name().to_owned(), pairs: (0..count).map(pair).collect::<Result<_>>()? })
    }
}
