//! Where a run's files are: in a folder, or inside the binary.

use std::{
    io::Cursor,
    path::{Path, PathBuf},
};

use include_dir::{Dir, include_dir};

use data::{Error, Result, store::OpenFile};

pub(super) const BUILT_IN_NAME: &str = "run7";
static BUILT_IN: Dir<'_> = include_dir!("$BUILT_IN_RUN");

#[derive(Clone, Debug)]
pub(super) enum Source {
    Folder(PathBuf),
    BuiltIn,
}

impl Source {
    pub fn path(&self, name: &str) -> PathBuf {
        match self {
            Self::Folder(folder) => folder.join(name),
            Self::BuiltIn => Path::new(&format!("{BUILT_IN_NAME} (built in)")).join(name),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::Folder(folder) => folder.join(name).exists(),
            Self::BuiltIn => BUILT_IN.contains(name),
        }
    }

    pub fn open(&self, name: &str) -> Result<OpenFile> {
        let path = self.path(name);
        match self {
            Self::Folder(_) => OpenFile::file(&path),
            Self::BuiltIn => {
                let file =
                    BUILT_IN.get_file(name).ok_or_else(|| Error::file(&path, "is not part of this build"))?;
                Ok(OpenFile { path, reader: Box::new(Cursor::new(file.contents())) })
            }
        }
    }
}
