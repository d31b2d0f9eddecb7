//! What a model is asked: prompts as tokens, pairs of them with their answers, and where pairs come from.

mod file;
mod lines;
mod pair;
mod positions;
mod tasks;
mod text;
mod tokenize;

pub use lines::read_texts;
pub use pair::{Answer, Pair, PairSet};
pub use positions::SharedPosition;
pub use tasks::{Task, Wording};
pub use text::{TextPair, TextPairs};
pub use tokenize::{generate_pairs, tokenize_pairs};
