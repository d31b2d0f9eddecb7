//! What a model is asked: prompts as tokens, pairs of them with their answers, and where pairs come from.

mod file;
mod lines;
mod pair;
mod positions;
mod tasks;
mod text;
mod tokenize;

pub use lines::read_texts;
pub use pair::Answer;
pub use pair::{Pair, PairSet};
pub use positions::SharedPosition;
pub use tasks::Task;
pub use tasks::Wording;
pub use text::TextPair;
pub use text::TextPairs;
pub use tokenize::{generate_pairs, tokenize_pairs};
