//! What a model is asked: prompts as tokens, pairs of them with their answers, and where pairs come from.

mod batch;
mod file;
mod lines;
mod pair;
mod positions;
mod prompt;
mod tasks;
mod text;

pub use batch::Prompts;
pub(crate) use lines::MAX_TEXTS;
pub use lines::read_texts;
pub(crate) use pair::Answer;
pub use pair::{Pair, PairSet};
pub(crate) use positions::SharedPosition;
pub use prompt::Prompt;
pub use tasks::Task;
pub(crate) use tasks::Wording;
pub(crate) use text::TextPair;
pub use text::TextPairs;
