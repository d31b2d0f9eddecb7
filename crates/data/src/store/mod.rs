//! Safetensors, tables and folders: validated once on the way in, written atomically on the way out.

mod accuracy_matrix;
mod files;
mod lock;
mod opened;
mod output_kind;
mod outputs;
mod places;
pub mod shipped;
mod snapshot_name;
pub mod tables;
mod tensors;
mod tidy_table;
pub mod typed_table;
mod unfinished;
mod version;

pub use files::{NewFolder, create_folder, free_bytes, leftover_of, names_in, remove, set_aside, write_file};
pub use lock::{LOCK_FILE, Lock};
pub use opened::{OpenFile, UnchangingFile};
pub use output_kind::{DIRECTION_KIND, OutputKind, TEXT_KIND};
pub use outputs::Outputs;
pub use places::{CHECKPOINTS, IMPORT_MANIFEST, RUN_MANIFEST, folder_name, places};
pub use snapshot_name::{find_snapshot, split_snapshot};
pub use tables::{read_table, write_table};
pub use tensors::{Number, TensorReader, TensorWriter};
pub use tidy_table::{column_name, parse_tidy_table};
pub use typed_table::read_accuracy_log;
pub use unfinished::discard_unfinished;
pub use version::{TABLES_FORMAT, check_format, read_index, take_format};
