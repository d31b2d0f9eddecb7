//! Safetensors files, read and written a piece at a time so that no file has to fit in memory.
//!
//! The `safetensors` crate validates and writes the header; it has no streaming of its own.

use std::{
    collections::HashMap,
    io::{Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use atomic_write_file::AtomicWriteFile;
use bytemuck::Pod;
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{OpenFile, check_format, files};
use crate::{Error, Result};

const _: () = assert!(cfg!(target_endian = "little"), "safetensors are little-endian");

/// All our metadata is JSON under this one key, because several keys would be written in random order.
const KEY: &str = "lego-interp";
const FORMAT: i64 = 1;
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub trait Number: Pod {
    const DTYPE: Dtype;
}

impl Number for f32 {
    const DTYPE: Dtype = Dtype::F32;
}

impl Number for i64 {
    const DTYPE: Dtype = Dtype::I64;
}

/// A tensor's name, type and shape.
pub(crate) type Declared = (String, Dtype, Vec<usize>);

/// Writes tensors whose shapes are known beforehand; each may be appended to in any interleaving.
pub struct TensorWriter {
    path: PathBuf,
    file: AtomicWriteFile,
    /// The part of the file that each tensor has yet to fill.
    unwritten: HashMap<String, Range<u64>>,
}

impl TensorWriter {
    pub fn create(path: &Path, kind: &str, info: &impl Serialize, tensors: Vec<Declared>) -> Result<Self> {
        let mut about = json!({ "format": FORMAT, "kind": kind });
        if let (Some(about), serde_json::Value::Object(fields)) = (about.as_object_mut(), json!(info)) {
            about.extend(fields);
        }
        Self::with_metadata(path, (KEY, &about.to_string()), tensors)
    }

    /// A file with the metadata that `save_pretrained` writes.
    pub fn for_transformers(path: &Path, tensors: Vec<Declared>) -> Result<Self> {
        Self::with_metadata(path, ("format", "pt"), tensors)
    }

    fn with_metadata(path: &Path, (key, value): (&str, &str), mut tensors: Vec<Declared>) -> Result<Self> {
        let failed =
            |error: &dyn std::fmt::Display| Error::file(path, format!("cannot be laid out: {error}"));
        // Widest type first keeps every tensor aligned.
        tensors.sort_by_key(|(_, dtype, _)| std::cmp::Reverse(dtype.bitsize()));
        let mut end = 0;
        let place = |(name, dtype, shape): Declared| {
            let start = end;
            end += shape.iter().product::<usize>() * dtype.bitsize() / 8;
            (name, TensorInfo { dtype, shape, data_offsets: (start, end) })
        };
        let tensors: Vec<_> = tensors.into_iter().map(place).collect();
        let about = HashMap::from([(key.to_owned(), value.to_owned())]);
        let metadata = Metadata::new(Some(about), tensors.clone()).map_err(|error| failed(&error))?;
        let mut header = serde_json::to_vec(&metadata).map_err(|error| failed(&error))?;
        header.resize(header.len().next_multiple_of(8), b' ');

        let mut file = files::begin(path)?;
        file.write_all(&[&(header.len() as u64).to_le_bytes(), &header[..]].concat())
            .map_err(Error::io(path))?;
        let at = |offset: usize| (8 + header.len() + offset) as u64;
        let span =
            |(name, info): (String, TensorInfo)| (name, at(info.data_offsets.0)..at(info.data_offsets.1));
        Ok(Self { path: path.to_owned(), file, unwritten: tensors.into_iter().map(span).collect() })
    }

    pub fn append<T: Number>(&mut self, name: &str, values: &[T]) -> Result<()> {
        self.append_bytes(name, bytemuck::cast_slice(values))
    }

    pub fn append_bytes(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let room = self.unwritten.get_mut(name).filter(|room| room.end - room.start >= bytes.len() as u64);
        let room =
            room.ok_or_else(|| Error::file(&self.path, format!("has no room for more of `{name}`")))?;
        let written = self.file.seek(SeekFrom::Start(room.start)).and_then(|_| self.file.write_all(bytes));
        room.start += bytes.len() as u64;
        written.map_err(Error::io(&self.path))
    }

    pub fn commit(self) -> Result<()> {
        match self.unwritten.iter().find(|(_, room)| !room.is_empty()) {
            Some((name, _)) => {
                Err(Error::file(&self.path, format!("was not saved, since `{name}` is incomplete")))
            }
            None => self.file.commit().map_err(Error::io(&self.path)),
        }
    }
}

/// A safetensors file whose header has been checked against its length.
pub struct TensorReader {
    file: OpenFile,
    metadata: Metadata,
    data_start: u64,
}

impl TensorReader {
    pub fn open(mut file: OpenFile) -> Result<Self> {
        let path = file.path.clone();
        let damaged = |why: &str| Error::file(&path, format!("{why}; copy or make the file again"));
        let size = file.reader.seek(SeekFrom::End(0)).map_err(Error::io(&path))?;
        let mut length = [0; 8];
        if size >= 8 {
            file.reader
                .rewind()
                .and_then(|()| file.reader.read_exact(&mut length))
                .map_err(Error::io(&path))?;
        }
        let length = u64::from_le_bytes(length);
        if length > MAX_HEADER_BYTES {
            return Err(damaged("is not a safetensors file"));
        } else if 8 + length > size {
            return Err(damaged("is cut short, inside its safetensors header"));
        }
        let mut header = vec![0; length as usize];
        file.reader.read_exact(&mut header).map_err(Error::io(&path))?;
        let metadata: Metadata = serde_json::from_slice(&header)
            .map_err(|error| damaged(&format!("is not a safetensors file ({error})")))?;
        let expected = (8 + length).saturating_add(metadata.data_len() as u64);
        if size != expected {
            let state = if size < expected { "cut short" } else { "too long" };
            return Err(damaged(&format!(
                "is {state}: it has {size} bytes, and its header describes {expected}"
            )));
        }
        let reader = Self { file, metadata, data_start: 8 + length };
        check_format(reader.about()["format"].as_i64().unwrap_or(FORMAT), FORMAT, &path).map(|()| reader)
    }

    /// Our metadata, or null if another program wrote the file.
    fn about(&self) -> serde_json::Value {
        let text = self.metadata.metadata().as_ref().and_then(|all| all.get(KEY));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn problem(&self, problem: impl Into<String>) -> Error {
        Error::file(&self.file.path, problem)
    }

    /// Our metadata, once the file is known to be of this kind.
    pub fn info<T: DeserializeOwned>(&self, kind: &str) -> Result<T> {
        let about = self.about();
        if about["kind"] != kind {
            return Err(self.problem(format!("is no {kind} file of lego-interp; restore the run's own file")));
        }
        serde_json::from_value(about).map_err(|error| self.problem(format!("has damaged metadata: {error}")))
    }

    pub fn names(&self) -> Vec<String> {
        self.metadata.offset_keys()
    }

    fn describe(&self, name: &str) -> Result<&TensorInfo> {
        let missing = || {
            self.problem(format!(
                "has no tensor `{name}`, so it is not this run's; restore the run's own file"
            ))
        };
        self.metadata.info(name).ok_or_else(missing)
    }

    pub fn shape(&self, name: &str) -> Result<Vec<usize>> {
        Ok(self.describe(name)?.shape.clone())
    }

    /// A tensor's type, and its bytes' place in the file.
    pub fn locate(&self, name: &str) -> Result<(Dtype, Range<u64>)> {
        let TensorInfo { dtype, data_offsets: (start, end), .. } = *self.describe(name)?;
        Ok((dtype, self.data_start + start as u64..self.data_start + end as u64))
    }

    /// Refuses a tensor of another type or shape.
    pub fn expect<T: Number>(&self, name: &str, shape: &[usize]) -> Result<()> {
        let found = self.describe(name)?;
        if found.dtype != T::DTYPE || found.shape != shape {
            return Err(self.problem(format!(
                "`{name}` is {} {:?}, but the run needs {} {shape:?}; restore the run's own file",
                found.dtype,
                found.shape,
                T::DTYPE
            )));
        }
        Ok(())
    }

    /// Fills `values` from a tensor that [`TensorReader::expect`] has passed, starting at an element.
    pub fn read<T: Pod>(&mut self, name: &str, first: usize, values: &mut [T]) -> Result<()> {
        let start = self.data_start + (self.describe(name)?.data_offsets.0 + first * size_of::<T>()) as u64;
        let OpenFile { path, reader } = &mut self.file;
        let read = reader
            .seek(SeekFrom::Start(start))
            .and_then(|_| reader.read_exact(bytemuck::cast_slice_mut(values)));
        read.map_err(Error::io(path))
    }

    /// [`TensorReader::read`] for values that must be finite.
    pub fn read_finite(&mut self, name: &str, first: usize, values: &mut [f32]) -> Result<()> {
        self.read(name, first, values)?;
        self.check_finite(name, values)
    }

    fn check_finite(&self, name: &str, values: &[f32]) -> Result<()> {
        // Not stopping early lets this vectorise.
        match values.iter().fold(true, |all, value| all & value.is_finite()) {
            true => Ok(()),
            false => {
                Err(self.problem(format!("`{name}` holds NaN or infinity; copy or make the file again")))
            }
        }
    }
}
