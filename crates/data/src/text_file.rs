//! Reading a whole text file, within a limit.

pub mod columns;
mod json_start;
pub mod records;
pub mod rows;

use std::{io::Read, path::Path};

use crate::{Error, Result, store::shipped::open_input};

/// Refuses a file of more than `limit` bytes, by its size if it has one.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let file = open_input(path)?;
    let size = file.metadata().map_err(Error::io(path))?.len();
    read_limited(path, file, size, limit)
}

pub fn too_large(path: &Path, limit: u64) -> Error {
    Error::file(
        path,
        format!("is larger than the limit of {} MB for such a file; is it the right one?", limit >> 20),
    )
}

pub(crate) fn read_limited(path: &Path, reader: impl Read, size: u64, limit: u64) -> Result<String> {
    if size > limit {
        return Err(too_large(path, limit));
    }
    let text = std::io::read_to_string(reader.take(limit + 1)).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => Error::file(path, "is not UTF-8 text; save it as UTF-8"),
        _ => Error::io(path)(error),
    })?;
    // A pipe has no size beforehand.
    if text.len() as u64 > limit { Err(too_large(path, limit)) } else { Ok(text) }
}

pub const MAX_JSON_BYTES: u64 = 64 << 20;

/// A JSON file; `remedy` ends the message if it is none.
pub fn read_json(path: &Path, remedy: &str) -> Result<serde_json::Value> {
    serde_json::from_str(read_text(path, MAX_JSON_BYTES)?.trim_start_matches('\u{feff}'))
        .map_err(|error| Error::file(path, format!("is no JSON ({error}); {remedy}")))
}
