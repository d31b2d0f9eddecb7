//! What a model is asked: examples with their targets, prompts as tokens, pairs of them with their answers, and where pairs come from.

mod example;
mod example_file;
mod example_tokens;
mod file;
mod lines;
mod pair;
mod positions;
mod span_columns;
mod tasks;
mod text;
mod tokenize;

pub use example::{ExampleKind, TextExample};
pub use example_tokens::{FREE_SPANS, Masks, TokenizedExample};
pub use lines::read_texts;
pub use pair::{Answer, Pair, PairSet};
pub use positions::SharedPosition;
pub use tasks::{Task, Wording};
pub use text::{TextPair, TextPairs};
pub use tokenize::{generate_pairs, tokenize_pairs};
