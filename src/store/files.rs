//! Whole-file writes that leave either the old file or the new one.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use atomic_write_file::AtomicWriteFile;

use crate::{Error, Result, error::require};

pub(crate) fn create_folder(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(Error::io(folder))
}

/// A file that replaces `path` when it is committed. Missing folders are made.
pub(crate) fn begin(path: &Path) -> Result<AtomicWriteFile> {
    path.parent().map(create_folder).transpose()?;
    // The rename would replace a link or a pipe itself.
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if target.exists() && !target.is_file() {
        return Err(Error::file(path, "is a folder, a pipe or a device; name an ordinary file"));
    }
    AtomicWriteFile::open(target).map_err(Error::io(path))
}

pub(crate) fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = begin(path)?;
    file.write_all(bytes).and_then(|()| file.commit()).map_err(Error::io(path))
}

/// The file that a killed write was to replace, if `name` is what it left behind, such as `.run.toml.a1B2c3`.
pub(crate) fn leftover_of(name: &str) -> Option<&str> {
    let (file, tail) = name.strip_prefix('.')?.rsplit_once('.')?;
    (tail.len() == 6 && tail.chars().all(|c| c.is_ascii_alphanumeric())).then_some(file)
}

/// A folder that appears whole, or not at all.
pub(crate) struct NewFolder {
    staging: tempfile::TempDir,
    inside: PathBuf,
    target: PathBuf,
}

impl NewFolder {
    /// The target must not exist, or be empty.
    pub fn begin(target: &Path) -> Result<Self> {
        require!(
            !target.exists() || names_in(target)?.is_empty(),
            "{} is not empty; choose a new folder",
            target.display()
        );
        let target =
            target.canonicalize().or_else(|_| std::path::absolute(target)).map_err(Error::io(target))?;
        let parent = target.parent().unwrap_or(&target);
        create_folder(parent)?;
        let staging =
            tempfile::Builder::new().prefix(".unfinished-").tempdir_in(parent).map_err(Error::io(parent))?;
        // A folder within, since the temporary one is closed to other users.
        let inside = staging.path().join("folder");
        create_folder(&inside).map(|()| Self { staging, inside, target })
    }

    pub fn path(&self) -> &Path {
        &self.inside
    }

    pub fn commit(self) -> Result<()> {
        std::fs::rename(&self.inside, &self.target)
            .and_then(|()| self.staging.close())
            .map_err(Error::io(&self.target))
    }
}

/// Removes a file or a folder, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) };
    match removed {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(Error::io(path)(error)),
        _ => Ok(()),
    }
}

/// Renames `name.csv` to the first free `name.old-N.csv`, and returns that.
pub(crate) fn set_aside(path: &Path) -> Result<PathBuf> {
    let extension = path.extension().unwrap_or_default().display();
    let mut names = (1..u32::MAX).map(|number| path.with_extension(format!("old-{number}.{extension}")));
    let free =
        names.find(|name| !name.exists()).ok_or_else(|| Error::file(path, "has too many old copies"))?;
    std::fs::rename(path, &free).map(|()| free).map_err(Error::io(path))
}

/// The names in a folder, sorted.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).map_err(Error::io(folder))?;
    let names = entries.map(|entry| entry.map(|entry| entry.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<std::io::Result<Vec<_>>>().map_err(Error::io(folder))?;
    names.sort();
    Ok(names)
}
