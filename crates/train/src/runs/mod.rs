//! A run's folder: its config, logs, snapshots and captures.

mod fingerprint;
mod lone;
mod manifest;
mod names;
mod resume;
mod run;
mod snapshot;
mod source;
mod weights;
mod writer;

pub use lone::write_lone_snapshot;
pub use manifest::{NUMERICS, Provenance, numerics_of};
pub use names::Log;
pub use resume::{Memory, SavedState};
pub use run::Run;
pub use snapshot::{FRAME_INPUTS, Pick, Snapshot};
pub use source::BuiltInRun;
pub use weights::{read_weights, write_weights};
pub use writer::{Opened, RunWriter, check_folder};
