//! What a checkpoint predicts, and what its heads attend to.

mod attention;
pub mod capture_writer;
mod pass;
mod predict;

pub use attention::{HeadRow, TextAttention, TextReport, attention, save_capture};
pub use capture_writer::CaptureWriter;
pub use pass::{Padding, logits};
pub use predict::{Candidate, Prediction, predict};
