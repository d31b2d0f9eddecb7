//! The seam through which everything watches training.

use crate::lego::{inspect::Score, runs::Snapshot, signatures::AttentionSummary};
use data::Result;
use model::Weights;

/// How far training has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// The steps taken, those of a warm start included.
    pub step: u64,
    /// The steps that the whole run takes.
    pub steps: u64,
    /// The epochs finished, across experiences.
    pub epoch: usize,
    /// The experience being trained, from 1.
    pub experience: usize,
}

/// What was measured on one test set after an epoch.
#[derive(Clone, Debug)]
pub struct EpochReport {
    /// The test set.
    pub tested_on: String,
    /// Accuracy and loss by chain position.
    pub score: Score,
    /// Each layer's attention.
    pub attention: Vec<AttentionSummary>,
}

/// Is told of training as it goes. It cannot change it, except to end it by returning an error.
///
/// After a resume from a killed process, the events since the last save are told again.
pub trait Observer {
    /// Training is about to start or go on.
    fn begin(&mut self, _moment: Moment) -> Result<()> {
        Ok(())
    }

    /// A step was taken.
    fn step(&mut self, _moment: Moment) -> Result<()> {
        Ok(())
    }

    /// An epoch ended; there is a report for each test set.
    fn epoch(&mut self, _moment: Moment, _reports: &[EpochReport]) -> Result<()> {
        Ok(())
    }

    /// A snapshot was taken: at the start, after each experience, and whenever else the config asks.
    fn snapshot(&mut self, _snapshot: &Snapshot, _weights: &Weights) -> Result<()> {
        Ok(())
    }
}
