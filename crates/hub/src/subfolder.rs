//! A folder of files that are no model, such as a dictionary's: on this machine, or inside a repository on the hub.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use tch::{Device, Kind, Tensor};

use crate::{Files, Tensors, blame};
use data::{Error, Result, error::require};

pub struct Subfolder {
    /// The repository, or the root of the file system.
    files: Files,
    /// The folders that lead from there to this one.
    folders: Vec<String>,
    address: String,
}

impl Subfolder {
    /// A path, or `hf:OWNER/REPOSITORY[/FOLDER...][@REVISION]`.
    pub fn open(address: &str) -> Result<Self> {
        let (root, path) = match address.strip_prefix("hf:") {
            Some(name) => {
                let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
                let parts = Vec::from_iter(name.trim_end_matches('/').split('/'));
                require!(
                    parts.len() >= 2 && parts.iter().all(|part| !part.is_empty() && !part.starts_with('.')),
                    "`{address}` is no address on the hub; write hf:OWNER/REPOSITORY/FOLDER, with any @REVISION last"
                );
                (format!("hf:{}@{revision}", parts[..2].join("/")), parts[2..].join("/"))
            }
            None => {
                let path = Path::new(address);
                require!(
                    path.exists(),
                    "there is no folder `{address}`; for a folder on the hub, write hf:OWNER/REPOSITORY/FOLDER"
                );
                require!(path.is_dir(), "`{address}` is a file; give the folder of a dictionary");
                let folder = path.canonicalize().map_err(Error::io(path))?;
                ("/".to_owned(), folder.to_string_lossy().into_owned())
            }
        };
        let folders = path.split('/').filter(|part| !part.is_empty()).map(String::from).collect();
        Ok(Self { files: Files::open(&root)?, folders, address: address.to_owned() })
    }

    /// The names on the way to the folder, from the repository's or the outermost folder's to the folder's own.
    pub fn names(&self) -> Vec<&str> {
        let repository = self.files.name.split('@').next().and_then(|name| name.rsplit('/').next());
        repository.into_iter().chain(self.folders.iter().map(String::as_str)).collect()
    }

    fn path_of(&self, levels_up: usize, file: &str) -> Option<String> {
        let folders = &self.folders[..self.folders.len().checked_sub(levels_up)?];
        Some(folders.iter().map(|folder| format!("{folder}/")).chain([file.to_owned()]).collect())
    }

    /// A file of this folder, or of a folder above it.
    pub fn get(&self, levels_up: usize, file: &str) -> Result<Option<PathBuf>> {
        self.path_of(levels_up, file).map_or(Ok(None), |path| self.files.get(&path))
    }

    /// The error for a file that was not found: `problem`, unless the file may only be out of reach.
    pub fn lacks(&self, file: &str, problem: &str) -> Error {
        let offline = self.path_of(0, file).and_then(|path| self.files.hidden_by(&path));
        let not_cached = |offline| format!("is not in Hugging Face's cache, and {offline}, or give a folder");
        Error::file(&self.address, offline.map_or_else(|| problem.to_owned(), not_cached))
    }
}

/// Every tensor of a safetensors file, in f32.
pub fn read_tensors(path: &Path) -> Result<BTreeMap<String, Tensor>> {
    let tensors = Tensors::open(&[path.to_owned()], Device::Cpu, Kind::Float).map_err(blame(path))?;
    let values: usize = tensors
        .names()
        .filter_map(|name| tensors.shape(name))
        .map(|shape| shape.iter().product::<usize>())
        .sum();
    model::memory::require_room(Device::Cpu, 4 * values as u128, "needs", "choose a smaller file")
        .map_err(blame(path))?;
    let read = |name: &str| Ok((name.to_owned(), tensors.raw(name)?.f_to_kind(Kind::Float)?));
    tensors.names().map(read).collect::<Result<_>>().map_err(blame(path))
}

pub fn write_tensors<'a>(path: &Path, named: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<()> {
    let mut tensors = Tensors::empty(Device::Cpu, Kind::Float);
    for (name, tensor) in named {
        tensors.supply(name, tensor.f_detach()?);
    }
    tensors.write(path)
}
