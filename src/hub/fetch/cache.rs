//! One model's part of the cache that is shared with Python's client.
//!
//! `refs/REVISION` names a commit. `snapshots/COMMIT/FILE` links to `blobs/ETAG`, and an empty
//! `.no_exist/COMMIT/FILE` records that the commit has no such file.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use crate::{
    Error, Result,
    store::{create_folder, names_in, remove, write_file},
};

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

/// Whether a commit or an etag that came from outside is safe as a file's name.
pub(super) fn is_plain(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

impl Cache {
    pub fn new(root: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn ref_file(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let commit = fs::read_to_string(self.ref_file(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_plain(commit))
    }

    pub fn set_commit_of(&self, revision: &str, commit: &str) -> Result<()> {
        create_folder(&self.snapshot(commit))?;
        write_file(&self.ref_file(revision), commit.as_bytes())
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn file(&self, commit: &str, file: &str) -> Option<PathBuf> {
        Some(self.snapshot(commit).join(file)).filter(|path| path.exists())
    }

    /// The name of some file that the commit is known to have.
    pub fn any_file(&self, commit: &str) -> Option<String> {
        names_in(&self.snapshot(commit)).ok()?.into_iter().find(|name| name.ends_with(".json"))
    }

    fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    pub fn is_absent(&self, commit: &str, file: &str) -> bool {
        self.absence(commit, file).exists()
    }

    pub fn mark_absent(&self, commit: &str, file: &str) {
        // A cache that is read-only costs only the same question next time.
        drop(write_file(&self.absence(commit, file), b""));
    }

    /// Adds a file to a snapshot. Unless its blob is there, `download` must complete the partial file that it is given.
    pub fn add<E: From<Error>>(
        &self,
        commit: &str,
        file: &str,
        etag: &str,
        download: impl FnOnce(&Path) -> std::result::Result<(), E>,
    ) -> std::result::Result<PathBuf, E> {
        let (blobs, link) = (self.folder.join("blobs"), self.snapshot(commit).join(file));
        [&blobs, &self.locks, &self.snapshot(commit)]
            .into_iter()
            .try_for_each(|folder| create_folder(folder))?;
        let lock_path = self.locks.join(format!("{etag}.lock"));
        let lock = File::create(&lock_path).map_err(Error::io(&lock_path))?;
        // Some clusters' file systems have no locks. There, a partial file must be this process's own.
        let partial = match lock.lock() {
            Ok(()) => blobs.join(format!("{etag}.incomplete")),
            Err(_) => blobs.join(format!("{etag}.{}.incomplete", std::process::id())),
        };
        if link.exists() {
            return Ok(link);
        }
        let blob = blobs.join(etag);
        if !blob.exists() {
            download(&partial)?;
            fs::rename(&partial, &blob).map_err(Error::io(&blob))?;
        }
        // What is there can only be a link whose blob was deleted.
        remove(&link)?;
        std::os::unix::fs::symlink(Path::new("../../blobs").join(etag), &link).map_err(Error::io(&link))?;
        Ok(link)
    }
}
