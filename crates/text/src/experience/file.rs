//! A file of examples that stays on the disk. Memory holds only each row's place.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use data::{
    Error, Result, interrupt,
    text_file::{
        columns::Columns,
        records::{Boundary, Record, Records},
        rows::{Format, Problem},
    },
};
use interp::prompts::TextExample;

/// A file, and the SHA-256 of the bytes that were read from it, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileDigest {
    pub path: PathBuf,
    pub sha256: String,
}

/// Where a row's bytes are, and their checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub start: u64,
    length: u32,
    checksum: u32,
}

impl Place {
    pub fn of(start: u64, text: &str) -> Self {
        Self { start, length: text.len() as u32, checksum: crc32c::crc32c(text.as_bytes()) }
    }
}

/// It stays open, so a file that is replaced or removed during training still gives the rows that were checked.
#[derive(Debug)]
pub(super) struct ExampleFile {
    pub digest: FileDigest,
    /// How many rows have an empty `text`. They are no examples.
    pub blank_rows: usize,
    format: Format,
    /// Whether prompts and answers are read as conversations.
    is_chat: bool,
    file: Mutex<File>,
}

struct Hashing<'a> {
    file: &'a File,
    hasher: Sha256,
}

impl Read for Hashing<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}

impl ExampleFile {
    /// Reads and checks every row once, and hands each to `visit`.
    pub fn open(
        path: &Path,
        columns: &Columns,
        is_chat: bool,
        visit: &mut dyn FnMut(Place, &TextExample),
    ) -> Result<Self> {
        // Opening a pipe would wait for its writer.
        if !path.metadata().map_err(Error::io(path))?.is_file() {
            return Err(Error::file(
                path,
                "is no plain file, and training reads its examples many times; give one file",
            ));
        }
        let file = File::open(path).map_err(Error::io(path))?;
        let (mut reader, mut count) = (Hashing { file: &file, hasher: Sha256::new() }, 0_u32);
        let blame = |problem: String| Error::file(path, problem);
        let mut rows = TextExample::rows(path, &mut reader, columns, Boundary::Passage).map_err(blame)?;
        let (format, mut blank_rows) = (rows.format.clone(), 0);
        for row in &mut rows {
            let (Record { line, start, text }, row) = row.map_err(blame)?;
            let has_text = row.cells.iter().any(|(column, _)| column == "text");
            let example = TextExample::of_row(line, row).map_err(blame)?;
            // A corpus keeps its empty lines as rows.
            if has_text && !example.has_answer() && example.text.trim().is_empty() {
                blank_rows += 1;
                continue;
            }
            example.require_target(&format!("line {line}")).map_err(blame)?;
            if is_chat && !example.has_answer() {
                return Err(blame(format!(
                    "line {line} has no `prompt` and `answer`, which `chat` needs; add them, or remove that key"
                )));
            }
            let example = if is_chat { example.as_chat() } else { example };
            let place = match format.is_plain() {
                true => Place::of(start + (text.len() - text.trim_start().len()) as u64, &example.text),
                false => Place::of(start, &text),
            };
            visit(place, &example);
            count = count
                .checked_add(1)
                .ok_or_else(|| blame(format!("has more than {} rows; use fewer", u32::MAX)))?;
            interrupt::check()?;
        }
        if count == 0 {
            return Err(blame("holds no example; add some, or name another file".to_owned()));
        }
        let digest = FileDigest { path: path.to_owned(), sha256: format!("{:x}", reader.hasher.finalize()) };
        Ok(Self { digest, blank_rows, format, is_chat, file: Mutex::new(file) })
    }

    pub fn is_plain(&self) -> bool {
        self.format.is_plain()
    }

    fn at(&self, offset: u64) -> std::io::Result<MutexGuard<'_, File>> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }

    pub fn example(&self, place: Place) -> Result<TextExample> {
        let path = &self.digest.path;
        let changed = || {
            Error::file(
                path,
                "has changed since it was checked; put the file back as it was and resume, or train a new run",
            )
        };
        let mut bytes = vec![0; place.length as usize];
        self.at(place.start).and_then(|mut file| file.read_exact(&mut bytes)).map_err(|error| match error
            .kind()
        {
            std::io::ErrorKind::UnexpectedEof => changed(),
            _ => Error::io(path)(error),
        })?;
        let text = String::from_utf8(bytes)
            .ok()
            .filter(|text| Place::of(place.start, text) == place)
            .ok_or_else(changed)?;
        let row = self.format.row(&Record { line: 0, start: place.start, text }).ok().flatten();
        let example = row.and_then(|row| TextExample::of_row(0, row).ok()).ok_or_else(changed)?;
        Ok(if self.is_chat { example.as_chat() } else { example })
    }

    /// The line on which a row begins. It is counted anew, since only messages need it.
    pub fn line_of(&self, place: Place) -> Result<usize> {
        let file = self.at(0).map_err(Error::io(&self.digest.path))?;
        let before = Records::new((&*file).take(place.start).chain(&b"."[..]), Boundary::Passage);
        Ok(before.map_while(Problem::ok).last().map_or(1, |record| record.line))
    }
}
