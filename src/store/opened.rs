//! An open file that knows its name.

use std::{
    fs::File,
    io::{Read, Seek},
    path::{Path, PathBuf},
};

use crate::{Error, Result, text_file::read_limited};

pub(crate) trait Reader: Read + Seek {}
impl<T: Read + Seek> Reader for T {}

/// An open file, and what errors call it.
pub(crate) struct OpenFile {
    pub path: PathBuf,
    pub reader: Box<dyn Reader>,
}

impl OpenFile {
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
