//! Curves and pictures of attention, in the files that TensorBoard reads.

mod events;
mod image;

use std::path::PathBuf;

use events::EventFile;
pub use events::Summary;
pub use image::{Png, heads_side_by_side};

use data::Result;

/// A run's folder of events, which gets a new file each time that training starts or goes on.
#[derive(Debug)]
pub struct Board {
    folder: PathBuf,
    file: Option<EventFile>,
}

impl Board {
    /// Checks that the folder can be written. It is made only when training begins, so it may lie in the run's.
    pub fn new(folder: impl Into<PathBuf>) -> Result<Self> {
        let folder = folder.into();
        EventFile::check(&folder)?;
        Ok(Self { folder, file: None })
    }

    /// Begins a file. Readers forget what a killed process wrote from `first_step` on, since it is written again.
    pub fn begin(&mut self, first_step: u64) -> Result<()> {
        self.file = Some(EventFile::create(&self.folder, first_step)?);
        Ok(())
    }

    /// Adds the measures that an observer recorded at a step.
    pub fn measures(&mut self, step: u64, measures: &[(String, f64)]) -> Result<()> {
        let mut summary = Summary::default();
        measures.iter().for_each(|(name, value)| summary.scalar(&format!("measures/{name}"), *value));
        if measures.is_empty() { Ok(()) } else { self.write(step, &summary) }
    }

    pub fn has_begun(&self) -> bool {
        self.file.is_some()
    }

    pub fn write(&mut self, step: u64, summary: &Summary) -> Result<()> {
        self.file.as_mut().map_or(Ok(()), |file| file.write(step, summary))
    }
}
