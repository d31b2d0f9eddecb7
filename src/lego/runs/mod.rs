//! A run's folder: its config, logs, snapshots and captures.

mod capture;
pub(crate) mod capture_writer;
mod fingerprint;
mod manifest;
mod names;
mod resume;
mod run;
mod snapshot;
mod source;
pub(crate) mod weights;
mod writer;

pub use capture::{Capture, CaptureInfo};
pub(crate) use manifest::numerics_of;
pub use manifest::{NUMERICS, Provenance};
pub(crate) use names::Log;
pub(crate) use resume::{Memory, SavedState};
pub use run::Run;
pub use snapshot::{Pick, Snapshot};
pub use weights::{read_weights, write_weights};
pub(crate) use writer::{Opened, RunWriter};
