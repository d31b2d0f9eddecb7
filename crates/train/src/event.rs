//! What an observer of training is told.

use crate::{Score, Task, runs::Snapshot};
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
pub struct EpochReport<AttentionSummary> {
    pub tested_on: String,
    pub score: Score,
    /// One summary for each layer.
    pub attention: Vec<AttentionSummary>,
}

/// After a resume from a killed process, the events since the last save are told again.
pub enum Event<'a, T: Task> {
    /// Training is about to start or go on.
    Begin(Moment),
    Step(Moment),
    /// An epoch ended; there is a report for each test set.
    Epoch(Moment, &'a [EpochReport<T::AttentionSummary>]),
    /// A snapshot was saved: at the start, after each experience, and whenever else the config asks.
    Snapshot(&'a Snapshot, &'a Weights),
}
