//! What a checkpoint predicts, and what its heads attend to.

mod attention;
pub mod capture_writer;
mod cosine;
mod pass;
mod pattern_capture;
mod patterns;
mod predict;
mod scores;
mod signature;

pub use attention::{TextAttention, TextReport, Windowed, attention, attention_between_spans, save_capture};
pub use capture_writer::CaptureWriter;
pub use cosine::attention_cosine;
pub(crate) use cosine::{HeadCosines, sinks};
pub use pass::{Padding, logits, padded};
pub use pattern_capture::PatternCapture;
pub use patterns::each_pattern;
pub use predict::{Candidate, Prediction, predict};
pub(crate) use scores::window;
pub use scores::{HeadRow, LayerSignatures, signatures};
pub use signature::{Signature, Spans, check_signatures, without_spans};
