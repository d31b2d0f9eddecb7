//! One revision of a model on the hub: its files come from the cache, and the hub is asked only for the rest.

use std::{collections::BTreeSet, path::PathBuf, sync::OnceLock};

use tempfile::TempDir;

use super::{cache::Cache, environment};
use data::{Result, error::require, store::names_in};

pub(super) struct Repository {
    pub model: String,
    pub revision: String,
    pub cache: Cache,
    /// Once this is known, every file comes from it, even if the branch moves meanwhile.
    pub commit: OnceLock<String>,
    /// For the files of a plain web server, which names no commit to cache them under.
    pub scratch: OnceLock<TempDir>,
    #[cfg(feature = "download")]
    pub remote: super::remote::Remote,
}

fn is_path_of_words(text: &str) -> bool {
    text.split('/').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    })
}

impl Repository {
    /// `NAME` or `NAME@REVISION`. It does not touch the network.
    pub fn open(source: &str) -> Result<Self> {
        let (model, revision) = source.split_once('@').unwrap_or((source, "main"));
        require!(
            model.split('/').count() <= 2 && is_path_of_words(model) && !model.contains("--"),
            "there is no folder `{source}`; give a model's folder, or a hub name such as google-bert/bert-base-uncased"
        );
        require!(
            is_path_of_words(revision),
            "`{source}` is no folder, and `{revision}` is no revision; after the @, give a branch, a tag or a commit"
        );
        let cache = Cache::new(&environment::cache()?, model);
        let is_commit = revision.len() == 40 && revision.chars().all(|c| c.is_ascii_hexdigit());
        let commit = if is_commit { Some(revision.to_lowercase()) } else { cache.commit_of(revision) };
        Ok(Self {
            model: model.to_owned(),
            revision: revision.to_owned(),
            cache,
            commit: commit.map(OnceLock::from).unwrap_or_default(),
            #[cfg(feature = "download")]
            remote: Default::default(),
            scratch: OnceLock::new(),
        })
    }

    pub fn commit(&self) -> Option<&str> {
        self.commit.get().map(String::as_str)
    }

    pub fn cached(&self, file: &str) -> Option<PathBuf> {
        let downloaded = || Some(self.scratch.get()?.path().join(file)).filter(|path| path.exists());
        self.commit().and_then(|commit| self.cache.file(commit, file)).or_else(downloaded)
    }

    /// Whether the cache has the file, or records that there is none.
    pub fn knows(&self, file: &str) -> bool {
        self.cached(file).is_some() || self.commit().is_some_and(|commit| self.cache.is_absent(commit, file))
    }

    pub fn get(&self, file: &str) -> Result<Option<PathBuf>> {
        #[cfg(feature = "download")]
        if !self.knows(file) && environment::offline().is_none() {
            return self.fetch(file);
        }
        Ok(self.cached(file))
    }

    /// The names of the files in a folder. The cache does not record whether it has them all, so the hub is asked.
    pub fn names_in(&self, folder: &str) -> Result<BTreeSet<String>> {
        let cached = self.cached(folder).map(|folder| names_in(&folder)).transpose()?.unwrap_or_default();
        #[cfg(feature = "download")]
        if environment::offline().is_none() {
            return Ok(cached.into_iter().chain(self.list(folder)?).collect());
        }
        Ok(cached.into_iter().collect())
    }
}

pub(super) const NO_SUCH_MODEL: &str = "is no folder here, and the hub has no such model or withholds it; check the name \
    and any revision, and for a private or gated one your access and HF_TOKEN";
