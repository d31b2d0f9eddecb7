//! The LEGO task: groups, experiences, chains, and their encodings.
//!
//! ```
//! use lego::task::{Chain, Group};
//!
//! let group = Group::d3();
//! let chain = Chain::parse("b = a * reflect, a = spin", &group)?;
//! assert_eq!(group.name(chain.values()[1]), "mirror");
//! # Ok::<(), data::Error>(())
//! ```

mod cayley;
mod chain;
mod dataset;
mod encoding;
mod graph;
mod group;
mod pairs;
mod parse;
mod story;
mod variables;
mod words;

pub use chain::{Chain, MAX_CLAUSES};
pub use dataset::{Dataset, Split};
pub use encoding::{Batch, Encoding, Vocabulary};
pub use graph::Graph;
pub use group::{Element, Group, MAX_ORDER};
pub use pairs::Change;
pub use story::{Experience, Outline, Story, StoryName, TestSet};
pub use variables::LETTERS;
pub(crate) use variables::MAX_VARIABLES;
