//! Where a run's files are: in a folder, or inside the binary.

use std::{
    fs::File,
    io::{Cursor, Read, Seek},
    path::{Path, PathBuf},
};

use include_dir::{Dir, include_dir};

use crate::{Error, Result, text_file::read_limited};

pub(super) const BUILT_IN_NAME: &str = "run7";
static BUILT_IN: Dir<'_> = include_dir!("$BUILT_IN_RUN");

pub(super) trait Reader: Read + Seek {}
impl<T: Read + Seek> Reader for T {}

/// An open file, and what errors call it.
pub(super) struct Opened {
    pub path: PathBuf,
    pub reader: Box<dyn Reader>,
}

impl Opened {
    pub fn file(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), reader: Box::new(File::open(path).map_err(Error::io(path))?) })
    }

    /// The whole file, unless it is longer than `limit` bytes.
    pub fn text(self, limit: u64) -> Result<String> {
        let Self { path, mut reader } = self;
        let size = reader.seek(std::io::SeekFrom::End(0)).and_then(|size| reader.rewind().map(|()| size));
        read_limited(&path, reader, size.unwrap_or(0), limit)
    }
}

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

    pub fn open(&self, name: &str) -> Result<Opened> {
        let path = self.path(name);
        match self {
            Self::Folder(_) => Opened::file(&path),
            Self::BuiltIn => {
                let file =
                    BUILT_IN.get_file(name).ok_or_else(|| Error::file(&path, "is not part of this build"))?;
                Ok(Opened { path, reader: Box::new(Cursor::new(file.contents())) })
            }
        }
    }
}
