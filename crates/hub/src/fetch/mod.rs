//! Finding a model's files: in a folder, in the cache that is shared with Python's client, or on the hub.

#![cfg_attr(not(feature = "download"), allow(dead_code, reason = "only downloads write to the cache"))]

#[cfg(feature = "download")]
mod address;
mod cache;
#[cfg(feature = "download")]
mod client;
mod environment;
#[cfg(feature = "download")]
mod failure;
mod partial;
#[cfg(feature = "download")]
mod remote;
mod repository;
mod waiting;
mod weights;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use repository::{NO_SUCH_MODEL, Repository};

use data::{Error, Result, error::require, store::names_in};

/// The files of one model.
pub struct Files {
    /// The model's name as the user gave it.
    pub name: String,
    place: Place,
}

enum Place {
    Folder(PathBuf),
    Hub(Box<Repository>),
}

impl Files {
    /// A folder, its config or weights, or `[hf:]NAME[@REVISION]` on the hub. Without `hf:`, a folder comes first.
    pub fn open(source: &str) -> Result<Self> {
        let path = Path::new(source);
        let place = match source.strip_prefix("hf:") {
            Some(name) => Place::Hub(Box::new(Repository::open(name)?)),
            None if path.is_dir() => Place::Folder(path.to_owned()),
            None if path.exists() => {
                // Another file's name would be passed over for the folder's own weights.
                require!(
                    [weights::WHOLE, weights::INDEX, "config.json"].iter().any(|file| path.ends_with(file)),
                    "{source} is no model's folder; give one that holds config.json, and the weights as model.safetensors"
                );
                Place::Folder(path.parent().unwrap_or(path).to_owned())
            }
            None => Place::Hub(Box::new(Repository::open(source)?)),
        };
        Ok(Self { name: source.to_owned(), place })
    }

    /// A file's path, if the model has it. A file that is there but cannot be had is an error, never `None`.
    pub fn get(&self, file: &str) -> Result<Option<PathBuf>> {
        let path = match &self.place {
            Place::Hub(repository) => repository.get(file)?,
            Place::Folder(folder) => {
                Some(folder.join(file)).filter(|path| path.is_symlink() || path.exists())
            }
        };
        path.map(|path| refuse_placeholder(&path).map(|()| path)).transpose()
    }

    /// The names of the files in one of the model's folders, which may be absent.
    pub(super) fn names_in(&self, folder: &str) -> Result<Vec<String>> {
        match &self.place {
            Place::Hub(repository) => repository.names_in(folder).map(Vec::from_iter),
            Place::Folder(root) if root.join(folder).is_dir() => names_in(&root.join(folder)),
            Place::Folder(_) => Ok(Vec::new()),
        }
    }

    /// `None` for a model on the hub.
    pub(super) fn folder(&self) -> Option<&Path> {
        match &self.place {
            Place::Folder(folder) => Some(folder),
            Place::Hub(_) => None,
        }
    }

    /// The hub's commit that the files come from, once one of them has been found.
    pub fn commit(&self) -> Option<&str> {
        match &self.place {
            Place::Hub(repository) => repository.commit(),
            Place::Folder(_) => None,
        }
    }

    pub fn problem(&self, problem: impl Into<String>) -> Error {
        Error::file(&self.name, problem)
    }

    /// If a file seems absent only because we are offline, the reason for that and the remedy.
    pub(super) fn hidden_by(&self, file: &str) -> Option<String> {
        matches!(&self.place, Place::Hub(repository) if !repository.knows(file)).then(environment::offline)?
    }

    /// The error for a file that is needed and was not found: `problem`, if it is truly absent.
    pub(super) fn lacks(&self, file: &str, problem: impl Into<String>) -> Error {
        match self.hidden_by(file) {
            Some(offline) => self.problem(format!(
                "is no folder, its {file} is not in Hugging Face's cache, and {offline}, or give a folder"
            )),
            None => self.problem(problem),
        }
    }

    pub fn config(&self) -> Result<serde_json::Value> {
        if let Some(path) = self.get("config.json")? {
            return super::read_json(&path);
        }
        self.refuse_adapter()?;
        Err(self.lacks(
            "config.json",
            match self.place {
                Place::Hub(_) => NO_SUCH_MODEL,
                Place::Folder(_) => {
                    "holds no config.json; give the folder that `save_pretrained` wrote, or put hf: before a hub name"
                }
            },
        ))
    }
}

/// Refuses what a careless copy leaves in a file's place: a broken link, or a Git LFS pointer.
fn refuse_placeholder(path: &Path) -> Result<()> {
    const POINTER: &[u8] = b"version https://git-lfs";
    if !path.is_file() {
        return Err(Error::file(
            path,
            "is a broken link, or no file; copy the model again, following links (cp -rL)",
        ));
    }
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(POINTER.len() as u64).read_to_end(&mut start))
        .map_err(Error::io(path))?;
    if start == POINTER {
        return Err(Error::file(
            path,
            "is a Git LFS pointer, not the file itself; run `git lfs install --local && git lfs pull` in its folder, or \
             give the model's hub name",
        ));
    }
    Ok(())
}
