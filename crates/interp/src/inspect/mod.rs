//! What a unit does: from its weights, on a corpus, and on pairs of prompts.

mod composition;
mod copying;
mod distribution;
mod examples;
mod on_pairs;
mod residual_path;
mod role;
mod scan;
mod token_circuits;
mod unembedding;

pub use composition::{Composition, compositions};
pub use copying::Copying;
pub use distribution::Bin;
pub use examples::{Attended, Example, ExampleGroup, Rank};
pub use on_pairs::{OnPairs, SpanActivation, SpanAttention, on_pairs};
pub use role::{Role, roles};
pub use scan::{Scan, Scanned};
pub use token_circuits::{KeyPreference, TokenCircuits};
pub use unembedding::{TokenWeight, TokenWeights, Unembedding};
