//! Whole-file writes that leave either the old file or the new one.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use atomic_write_file::AtomicWriteFile;

use super::unfinished::{self, undisturbed};
use crate::{Error, Result, error::require};

pub fn create_folder(folder: &Path) -> Result<()> {
    undisturbed(|| std::fs::create_dir_all(folder)).map_err(Error::io(folder))
}

/// A file that replaces `path` when it is committed. Missing folders are made.
pub fn begin(path: &Path) -> Result<AtomicWriteFile> {
    path.parent().map(create_folder).transpose()?;
    // The rename would replace a link or a pipe itself.
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if target.exists() && !target.is_file() {
        return Err(Error::file(path, "is a folder, a pipe or a device; name an ordinary file"));
    }
    let open = || {
        let file = AtomicWriteFile::open(&target)?;
        unfinished::add_file(file.as_file(), std::path::absolute(&target)?).map(|()| file)
    };
    undisturbed(open).map_err(Error::io(path))
}

pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = begin(path)?;
    file.write_all(bytes).and_then(|()| undisturbed(|| file.commit())).map_err(Error::io(path))
}

/// The file that a killed write was to replace, if `name` is what it left behind, such as `.run.toml.a1B2c3`.
pub fn leftover_of(name: &str) -> Option<&str> {
    let (file, tail) = name.strip_prefix('.')?.rsplit_once('.')?;
    (tail.len() == 6 && tail.chars().all(|c| c.is_ascii_alphanumeric())).then_some(file)
}

/// A folder that appears whole, or not at all.
pub struct NewFolder {
    staging: PathBuf,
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
        // Missing folders above it are made at the end, so that a failure leaves none.
        let parent = target.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(&target);
        let stage = || {
            let staging = tempfile::Builder::new().prefix(".unfinished-").tempdir_in(parent)?.keep();
            unfinished::add_folder(&staging);
            Ok(staging)
        };
        let staging = undisturbed(stage).map_err(Error::io(parent))?;
        // A folder within, since the temporary one is closed to other users.
        let folder = Self { inside: staging.join("folder"), staging, target };
        create_folder(&folder.inside).map(|()| folder)
    }

    pub fn path(&self) -> &Path {
        &self.inside
    }

    pub fn commit(self) -> Result<()> {
        self.target.parent().map(create_folder).transpose()?;
        undisturbed(|| std::fs::rename(&self.inside, &self.target)).map_err(Error::io(&self.target))
    }
}

impl Drop for NewFolder {
    fn drop(&mut self) {
        drop(std::fs::remove_dir_all(&self.staging));
        unfinished::forget_folder(&self.staging);
    }
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) };
    match removed {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(Error::io(path)(error)),
        _ => Ok(()),
    }
}

/// Renames `name.csv` to the first free `name.old-N.csv`, and returns that.
pub fn set_aside(path: &Path) -> Result<PathBuf> {
    let extension = path.extension().unwrap_or_default().display();
    let mut names = (1..u32::MAX).map(|number| path.with_extension(format!("old-{number}.{extension}")));
    let free =
        names.find(|name| !name.exists()).ok_or_else(|| Error::file(path, "has too many old copies"))?;
    std::fs::rename(path, &free).map(|()| free).map_err(Error::io(path))
}

/// The names in a folder, sorted.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).map_err(Error::io(folder))?;
    let names = entries.map(|entry| entry.map(|entry| entry.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<std::io::Result<Vec<_>>>().map_err(Error::io(folder))?;
    names.sort();
    Ok(names)
}

/// The bytes that are free on the disk that holds a folder, or that would hold it.
pub fn free_bytes(folder: &Path) -> Result<u64> {
    let nearest = folder.ancestors().find(|above| above.exists()).unwrap_or(Path::new("."));
    let disk = rustix::fs::statvfs(nearest).map_err(|errno| Error::io(nearest)(errno.into()))?;
    // Some network and FUSE file systems report no size at all.
    Ok(if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) })
}
