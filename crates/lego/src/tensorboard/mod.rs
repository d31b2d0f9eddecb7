//! An observer that writes curves and attention images for TensorBoard.
//!
//! ```no_run
//! use lego::{config::Config, tensorboard::TensorBoard, train::Training};
//!
//! let config = Config::default();
//! let mut board = TensorBoard::new(&config, "boards/mine")?;
//! Training::new(&config, "checkpoints/mine").run(&mut [&mut board])?;
//! # Ok::<(), data::Error>(())
//! ```

mod events;
mod image;

use std::path::PathBuf;

use events::{EventFile, Summary};

use crate::{
    config::Config,
    signatures::Queries,
    train::{EpochReport, Observer},
};
use data::Result;
use train::{Moment, is_frame_epoch};

/// Writes one event file each time that training starts or goes on. Give every run a folder of its own.
#[derive(Debug)]
pub struct TensorBoard<'a> {
    config: &'a Config,
    folder: PathBuf,
    file: Option<EventFile>,
}

impl<'a> TensorBoard<'a> {
    /// Checks that the folder can be written. It is made only when training begins, so it may lie in the run's.
    pub fn new(config: &'a Config, folder: impl Into<PathBuf>) -> Result<Self> {
        let folder = folder.into();
        EventFile::check(&folder)?;
        Ok(Self { config, folder, file: None })
    }
}

impl Observer for TensorBoard<'_> {
    fn begin(&mut self, moment: Moment) -> Result<()> {
        // The epoch that ended with the saved step is kept. Whatever a killed process wrote after it is written again.
        self.file = Some(EventFile::create(&self.folder, moment.step + 1)?);
        Ok(())
    }

    fn epoch(&mut self, moment: Moment, reports: &[EpochReport]) -> Result<()> {
        let (mut summary, pictured) = (Summary::default(), is_frame_epoch(self.config, moment.epoch));
        for EpochReport { tested_on, score, attention } in reports {
            for (name, values) in [("accuracy", score.accuracy()), ("loss", score.loss())] {
                for (value, position) in values.into_iter().zip(1..) {
                    summary.scalar(&format!("{name}-on-{tested_on}/a{position}"), value);
                }
            }
            for (sums, layer) in attention.iter().zip(1..) {
                let tag = |name: &str| format!("{name}-on-{tested_on}/layer{layer}");
                let found = sums.signatures(Queries::default())?;
                for (name, value) in [
                    ("previous_clause_mass", found.previous_clause_mass),
                    ("first_clause_mass", found.first_clause_mass),
                    ("first_clause_concentration", found.first_clause_concentration),
                ] {
                    value.into_iter().for_each(|value| summary.scalar(&tag(name), value));
                }
                if pictured {
                    summary.image(&tag("attention"), &image::heads_side_by_side(sums)?);
                }
            }
        }
        self.file.as_mut().map_or(Ok(()), |file| file.write(moment.step, &summary))
    }
}
