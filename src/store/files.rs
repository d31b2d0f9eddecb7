//! Whole-file writes that leave either the old file or the new one.

use std::{io::Write, path::Path};

use atomic_write_file::AtomicWriteFile;

use crate::{Error, Result};

pub(crate) fn create_folder(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(Error::io(folder))
}

/// A file that replaces `path` when it is committed. Missing folders are made.
pub(super) fn begin(path: &Path) -> Result<AtomicWriteFile> {
    path.parent().map(create_folder).transpose()?;
    AtomicWriteFile::open(path).map_err(Error::io(path))
}

pub(crate) fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = begin(path)?;
    file.write_all(bytes).and_then(|()| file.commit()).map_err(Error::io(path))
}

/// Removes a file or a folder, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) };
    match removed {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(Error::io(path)(error)),
        _ => Ok(()),
    }
}

/// The names in a folder, sorted.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).map_err(Error::io(folder))?;
    let names = entries.map(|entry| entry.map(|entry| entry.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<std::io::Result<Vec<_>>>().map_err(Error::io(folder))?;
    names.sort();
    Ok(names)
}
