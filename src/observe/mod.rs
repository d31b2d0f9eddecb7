//! What an untouched checkpoint predicts, and what its heads attend to.

mod attention;
mod predict;

pub use attention::{HeadRow, TextAttention, TextReport};
pub use predict::{Candidate, Prediction};
