//! One model's part of the cache that is shared with Python's client.
//!
//! `refs/REVISION` names a commit. `snapshots/COMMIT/FILE` links to `blobs/ETAG`, and an empty
//! `.no_exist/COMMIT/FILE` records that the commit has no such file.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use super::{partial, waiting};
use data::{
    Error, Result,
    store::{create_folder, names_in, write_file},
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
        // The lock only saves downloading twice. All that follows is safe where locks fail, or hold nobody back.
        while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            waiting::sleep(waiting::POLL_INTERVAL)?;
        }
        let blob = blobs.join(etag);
        if !link.exists() && !blob.exists() {
            let own = partial::begin(&blobs, etag)?;
            let done = download(&own).and_then(|()| Ok(fs::rename(&own, &blob).map_err(Error::io(&blob))?));
            if own.metadata().is_ok_and(|about| about.len() == 0) {
                drop(fs::remove_file(&own));
            }
            // Another process may have completed the blob meanwhile, and deleted this one's partial file.
            if !blob.exists() {
                done?;
            }
        }
        partial::clear(&blobs, etag);
        if !link.exists() {
            // A link whose blob was deleted may be in the way. A rename replaces it without a moment's gap.
            let target =
                PathBuf::from(format!("{}blobs/{etag}", "../".repeat(2 + file.matches('/').count())));
            let new =
                tempfile::Builder::new().make_in(&blobs, |path| std::os::unix::fs::symlink(&target, path));
            link.parent().map(create_folder).transpose()?;
            new.and_then(|new| Ok(new.into_temp_path().persist(&link)?)).map_err(Error::io(&link))?;
        }
        Ok(link)
    }
}
