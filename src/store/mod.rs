//! Safetensors, tables and folders: validated once on the way in, written atomically on the way out.

mod accuracy_matrix;
pub(crate) mod capture_writer;
mod files;
mod lock;
mod opened;
mod output_kind;
mod outputs;
mod places;
pub(crate) mod tables;
mod tensors;
pub(crate) mod typed_table;
mod unfinished;
mod version;
pub(crate) mod weights;

pub(crate) use capture_writer::CaptureWriter;
pub(crate) use files::{NewFolder, create_folder, leftover_of, names_in, remove, set_aside, write_file};
pub(crate) use lock::{LOCK_FILE, Lock};
pub(crate) use opened::OpenFile;
pub use output_kind::OutputKind;
pub use outputs::Outputs;
pub(crate) use places::{CHECKPOINTS, IMPORT_MANIFEST, folder_name, places};
pub use tables::{read_table, write_table};
pub(crate) use tensors::{Number, TensorReader, TensorWriter};
pub use typed_table::read_accuracy_log;
pub(crate) use unfinished::discard_unfinished;
pub(crate) use version::{TABLES_FORMAT, check_format, read_index, take_format};
pub use weights::{read_weights, write_weights};

pub use crate::released::store::*;
