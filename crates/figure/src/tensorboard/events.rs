//! TensorBoard's event files: protobuf messages in TFRecord frames.
//!
//! The field numbers are those of TensorFlow's `event.proto` and `summary.proto`.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use atomic_write_file::AtomicWriteFile;

use super::image::Png;
use data::{
    Error, Result,
    store::{create_folder, names_in},
};

const PREFIX: &str = "events.out.tfevents.";
/// From version 2 on, readers honour restarts.
const VERSION: &str = "brain.Event:2";
const SESSION_START: u64 = 1;
const RGBA: u64 = 4;

#[derive(Debug, Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn integer(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn double(self, field: u64, value: f64) -> Self {
        self.varint(field << 3 | 1).raw(&value.to_le_bytes())
    }

    fn bytes(self, field: u64, bytes: &[u8]) -> Self {
        self.varint(field << 3 | 2).varint(bytes.len() as u64).raw(bytes)
    }

    fn float(self, field: u64, value: f32) -> Self {
        self.varint(field << 3 | 5).raw(&value.to_le_bytes())
    }
}

/// The tagged values of one step.
#[derive(Debug, Default)]
pub struct Summary(Message);

impl Summary {
    pub fn scalar(&mut self, tag: &str, value: f64) {
        self.add(Message::default().bytes(1, tag.as_bytes()).float(2, value as f32));
    }

    pub fn image(&mut self, tag: &str, Png { width, height, bytes }: &Png) {
        let sizes = Message::default().integer(1, (*height).into()).integer(2, (*width).into());
        self.add(
            Message::default().bytes(1, tag.as_bytes()).bytes(4, &sizes.integer(3, RGBA).bytes(4, bytes).0),
        );
    }

    fn add(&mut self, value: Message) {
        self.0 = std::mem::take(&mut self.0).bytes(1, &value.0);
    }
}

#[derive(Debug)]
pub(super) struct EventFile {
    path: PathBuf,
    file: File,
}

fn now() -> std::time::Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn event(step: u64) -> Message {
    Message::default().double(1, now().as_secs_f64()).integer(2, step)
}

fn masked_checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

impl EventFile {
    /// Checks that a file can be created in the folder, or in its nearest existing ancestor. Nothing is left behind.
    pub fn check(folder: &Path) -> Result<()> {
        let nearest = folder.ancestors().find(|above| above.exists()).unwrap_or(Path::new("."));
        AtomicWriteFile::open(nearest.join("events")).and_then(AtomicWriteFile::discard).map_err(|error| {
            Error::file(folder, format!("cannot hold TensorBoard's files: {error}; choose another folder"))
        })
    }

    /// Begins a file that makes readers forget what earlier ones hold from `first_step` on.
    pub fn create(folder: &Path, first_step: u64) -> Result<Self> {
        create_folder(folder)?;
        // Readers take files in the order of their names, so the new name must sort last even if the clock is behind.
        let second = |name: &String| name.strip_prefix(PREFIX)?.split('.').next()?.parse::<u64>().ok();
        let after =
            names_in(folder)?.iter().filter_map(second).max().map_or(0, |last| last.saturating_add(1));
        let path = folder.join(format!("{PREFIX}{:010}.lego-interp", now().as_secs().max(after)));
        let mut events = Self { file: File::create_new(&path).map_err(Error::io(&path))?, path };
        events.record(event(0).bytes(3, VERSION.as_bytes()))?;
        events.record(event(first_step).bytes(7, &Message::default().integer(1, SESSION_START).0))?;
        Ok(events)
    }

    pub fn write(&mut self, step: u64, Summary(values): &Summary) -> Result<()> {
        self.record(event(step).bytes(5, &values.0))
    }

    /// Unbuffered, so that TensorBoard sees it at once and a kill loses nothing that was saved.
    fn record(&mut self, Message(event): Message) -> Result<()> {
        let length = (event.len() as u64).to_le_bytes();
        let record = [&length[..], &masked_checksum(&length), &event, &masked_checksum(&event)].concat();
        self.file.write_all(&record).map_err(Error::io(&self.path))
    }
}
