//! An open file that knows its name, and notices if it is written over.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use crate::{Error, Result, text_file::read_limited};

pub trait Reader: Read + Seek {}
impl<T: Read + Seek> Reader for T {}

/// An open file, and its name in error messages.
pub struct OpenFile {
    pub path: PathBuf,
    pub reader: Box<dyn Reader>,
}

impl OpenFile {
    /// Tensors are read a piece at a time, so their file must not change meanwhile. A log may grow.
    pub fn file(path: &Path) -> Result<Self> {
        if path.extension().is_some_and(|extension| extension == "safetensors") {
            return Ok(Self::unchanging(path)?.0);
        }
        Ok(Self { path: path.to_owned(), reader: Box::new(File::open(path).map_err(Error::io(path))?) })
    }

    /// A file that must not change, and a second handle to it.
    pub fn unchanging(path: &Path) -> Result<(Self, UnchangingFile)> {
        let file = File::open(path).map_err(Error::io(path))?;
        let stamp = stamp_of(&file).map_err(Error::io(path))?;
        let file = UnchangingFile { path: path.into(), file: Arc::new(file), stamp };
        Ok((Self { path: path.to_owned(), reader: Box::new(file.clone()) }, file))
    }

    /// The whole file, unless it is longer than `limit` bytes.
    pub fn text(self, limit: u64) -> Result<String> {
        let Self { path, mut reader } = self;
        let size = reader.seek(SeekFrom::End(0)).and_then(|size| reader.rewind().map(|()| size));
        read_limited(&path, reader, size.unwrap_or(0), limit)
    }
}

/// Gives the bytes that a file had when it was opened, or an error. Renaming or deleting the file does no harm.
#[derive(Clone, Debug)]
pub struct UnchangingFile {
    path: Arc<Path>,
    file: Arc<File>,
    stamp: (u64, SystemTime),
}

fn stamp_of(file: &File) -> io::Result<(u64, SystemTime)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

impl UnchangingFile {
    /// Passes on the result of a read that has just ended, or an error if the file has changed since it was opened.
    fn unless_changed<T>(&self, read: io::Result<T>) -> io::Result<T> {
        if stamp_of(&self.file)? == self.stamp {
            return read;
        }
        Err(io::Error::other("was written over after it was opened; open it again once it is complete"))
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.unless_changed(self.file.read_exact_at(bytes, offset)).map_err(Error::io(&self.path))
    }
}

impl Read for UnchangingFile {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(bytes);
        self.unless_changed(read)
    }
}

impl Seek for UnchangingFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
