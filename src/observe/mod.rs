//! What a checkpoint predicts, and what its heads attend to.

mod attention;
mod pass;
mod predict;

pub use attention::{HeadRow, TextAttention, TextReport};
pub use pass::Padding;
pub use predict::{Candidate, Prediction};
