//! A config's paths. They are absolute in memory, so that the working folder does not matter, and relative to the run
//! in `run.toml`, so that a project can be moved.

use std::path::{Component, Path, PathBuf};

use super::Config;
use data::{
    Error, Result,
    error::{require, usage},
    store::{RUN_MANIFEST, places, split_snapshot},
};

/// The path without `.` and `..`, and without links in the folders that exist.
fn resolved(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path).map_err(Error::io(path))?;
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    Ok(path.ancestors().skip(1).find_map(real).unwrap_or_else(|| path.clone()))
}

pub(super) fn absolute(folder: &Path, typed: &str) -> Result<PathBuf> {
    require!(!typed.trim().is_empty(), "the path of a file of examples is empty; name a file");
    resolved(&folder.join(typed))
}

pub(super) fn as_text(path: &Path) -> Result<String> {
    let text = path.to_str().map(str::to_owned);
    text.ok_or_else(|| {
        usage!("the path {} is not UTF-8, so a config cannot hold it; rename it", path.display())
    })
}

/// The name of a model or a tokenizer, made absolute if it leads to a folder: from `folder`, or as any model's name does.
pub(super) fn start_at(folder: &Path, name: &str) -> Result<String> {
    if name.is_empty() || name.starts_with("hf:") {
        return Ok(name.to_owned());
    }
    let path = PathBuf::from(name);
    let mut candidates = [folder.join(&path)].into_iter().chain(places(&path));
    let found = candidates.find(|candidate| split_snapshot(candidate).0.exists());
    found.map_or_else(|| Ok(name.to_owned()), |found| as_text(&resolved(&found)?))
}

fn relative(path: &Path, to: &Path) -> PathBuf {
    let shared = path.components().zip(to.components()).take_while(|(ours, theirs)| ours == theirs).count();
    to.components().skip(shared).map(|_| Component::ParentDir).chain(path.components().skip(shared)).collect()
}

impl Config {
    /// Gives each file of examples the path that `change` makes of its record.
    fn move_files(&mut self, mut change: impl FnMut(&mut super::DataFile) -> Result<()>) -> Result<()> {
        let paths = self.experiences.iter_mut().flat_map(|experience| experience.paths_mut());
        for (path, file) in paths.zip(&mut self.files) {
            file.path.clone_from(path);
            change(file)?;
            path.clone_from(&file.path);
        }
        Ok(())
    }

    /// The config as the `run.toml` of a folder holds it.
    pub(crate) fn stored_in(mut self, folder: &Path) -> Result<Self> {
        let mut folder = resolved(&folder.join(RUN_MANIFEST))?;
        folder.pop();
        self.move_files(|file| {
            file.found_at = (!file.path.starts_with(&folder)).then(|| file.path.clone());
            file.path = relative(&file.path, &folder);
            Ok(())
        })?;
        Ok(self)
    }

    /// The reverse of [`Config::stored_in`], for the folder where the run is now.
    pub(crate) fn read_from(mut self, folder: &Path) -> Result<Self> {
        self.move_files(|file| {
            let beside = resolved(&folder.join(&file.path))?;
            file.path = file.found_at.take().filter(|_| !beside.exists()).unwrap_or(beside);
            Ok(())
        })?;
        Ok(self)
    }
}
