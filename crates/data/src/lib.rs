//! What every other crate stands on: errors, tables and their statistics, files, and random streams. It knows no model.

pub mod allocator;
pub mod analysis;
pub mod error;
pub mod interrupt;
pub mod names;
pub mod options;
pub mod printable;
pub mod random;
pub mod settings;
pub mod spreadsheet;
pub mod store;
pub mod text_file;
pub mod toml_file;

pub use error::{Error, Result};
