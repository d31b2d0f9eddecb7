//! A stored LEGO run, and its captures of attention.

mod capture;
pub(crate) mod capture_writer;

pub use capture::{Capture, CaptureInfo};
pub use train::runs::{NUMERICS, Pick, Provenance, RunWriter, Snapshot, read_weights, write_weights};

/// A LEGO run's config, logs and snapshots. It may still be training.
pub type Run = train::runs::Run<super::config::Config>;
