//! Run folders, safetensors, tables and Hugging Face folders: validated once on the way in, written atomically on the way out.

mod capture;
mod capture_writer;
mod files;
mod hugging_face;
mod lock;
mod manifest;
mod resume;
mod run;
mod snapshot;
mod source;
mod tables;
mod tensors;
mod text_model;
mod typed_table;
mod version;
mod weights;
mod writer;

pub use capture::{Capture, CaptureInfo};
pub(crate) use capture_writer::CaptureWriter;
pub use capture_writer::check_capture_path;
pub(crate) use files::{create_folder, names_in, remove, write_file};
pub(crate) use hugging_face::TextTokenizer;
pub use hugging_face::{Import, Imported, export};
pub(crate) use lock::Lock;
pub use manifest::{NUMERICS, Provenance};
pub(crate) use resume::{Memory, SavedState};
pub use run::Run;
pub use snapshot::{Pick, Snapshot};
pub use tables::{read_table, tables_folder, write_table};
pub use text_model::TextModel;
pub use typed_table::read_accuracy_log;
pub(crate) use version::{TABLES_FORMAT, check_format, read_index};
pub use weights::{read_weights, write_weights};
pub(crate) use writer::{Log, Opened, RunWriter};
