//! What a model is asked: examples with their targets, prompts as tokens, pairs of them with their answers, and where pairs come from.

mod answers;
mod cells;
mod corpus;
mod example;
mod example_file;
mod example_tokens;
mod file;
mod fit;
mod left_out;
mod pair;
mod passages;
mod positions;
mod tasks;
mod text;
mod texts;
mod tokenize;

pub use corpus::Corpus;
pub use data::text_file::columns::Columns;
pub use example::{ExampleKind, TextExample};
pub use example_tokens::{FREE_SPANS, Masks, TokenizedExample};
pub use fit::{TextPrompt, TextUse};
pub use left_out::{LeftOut, Reason};
pub use pair::{Answer, Pair, PairSet};
pub use passages::split_text;
pub use positions::SharedPosition;
pub use tasks::{Task, Wording};
pub use text::{TextPair, TextPairs};
pub use texts::{TextPrompts, Texts};
pub use tokenize::{generate_pairs, tokenize_pairs};
