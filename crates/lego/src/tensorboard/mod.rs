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

use std::path::PathBuf;

use crate::{
    config::Config,
    signatures::{AttentionSummary, Order, Queries},
    task::Encoding,
    train::{EpochReport, Observer},
};
use data::Result;
use figure::tensorboard::{Board, Png, Summary, heads_side_by_side};
use train::{Moment, is_frame_epoch};

/// Writes one event file each time that training starts or goes on. Give every run a folder of its own.
#[derive(Debug)]
pub struct TensorBoard<'a> {
    config: &'a Config,
    board: Board,
}

impl<'a> TensorBoard<'a> {
    /// Checks that the folder can be written. It is made only when training begins, so it may lie in the run's.
    pub fn new(config: &'a Config, folder: impl Into<PathBuf>) -> Result<Self> {
        Ok(Self { config, board: Board::new(folder)? })
    }

    /// Adds the measures that an observer recorded at a step.
    pub fn measures(&mut self, step: u64, measures: &[(String, f64)]) -> Result<()> {
        self.board.measures(step, measures)
    }
}

impl Observer for TensorBoard<'_> {
    fn begin(&mut self, moment: Moment) -> Result<()> {
        // The epoch that ended with the saved step is kept.
        self.board.begin(moment.step + 1)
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
                    summary.image(&tag("attention"), &picture(sums)?);
                }
            }
        }
        self.board.write(moment.step, &summary)
    }
}

/// Each head's mean pattern in chain order.
fn picture(summary: &AttentionSummary) -> Result<Png> {
    let heads = (1..=summary.heads()).map(|head| summary.token_matrix(Order::Chain, Some(head)));
    let top = (summary.encoding() == Encoding::Compact).then_some(1.0);
    heads_side_by_side(&heads.collect::<Result<Vec<_>>>()?, top)
}
