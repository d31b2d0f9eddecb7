//! Run folders, safetensors and tables: validated once on the way in, written atomically on the way out.

mod capture;
mod files;
mod lock;
mod manifest;
mod resume;
mod run;
mod snapshot;
mod source;
mod tables;
mod tensors;
mod typed_table;
mod weights;
mod writer;

pub(crate) use capture::CaptureWriter;
pub use capture::{Capture, CaptureInfo};
pub(crate) use files::{create_folder, names_in, remove, write_file};
pub(crate) use lock::Lock;
pub use manifest::{NUMERICS, Provenance};
pub(crate) use resume::SavedState;
pub use run::Run;
pub use snapshot::{Pick, Snapshot};
pub use tables::{read_table, write_table};
pub use typed_table::read_accuracy_log;
pub use weights::{read_weights, write_weights};
pub(crate) use writer::{Log, Opened, RunWriter};
