//! Where a run's files are: in a folder, or inside the binary.

use std::{
    io::Cursor,
    path::{Path, PathBuf},
};

use include_dir::Dir;

use data::{Error, Result, store::OpenFile};

/// A run whose files are part of the program.
#[derive(Debug)]
pub struct BuiltInRun {
    pub name: &'static str,
    pub files: Dir<'static>,
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    Folder(PathBuf),
    BuiltIn(&'static BuiltInRun),
}

impl Source {
    pub fn path(&self, name: &str) -> PathBuf {
        match self {
            Self::Folder(folder) => folder.join(name),
            Self::BuiltIn(run) => Path::new(&format!("{} (built in)", run.name)).join(name),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::Folder(folder) => folder.join(name).exists(),
            Self::BuiltIn(run) => run.files.contains(name),
        }
    }

    pub fn open(&self, name: &str) -> Result<OpenFile> {
        let path = self.path(name);
        match self {
            Self::Folder(_) => OpenFile::file(&path),
            Self::BuiltIn(run) => {
                let file = run
                    .files
                    .get_file(name)
                    .ok_or_else(|| Error::file(&path, "is not part of this build"))?;
                Ok(OpenFile { path, reader: Box::new(Cursor::new(file.contents())) })
            }
        }
    }
}
