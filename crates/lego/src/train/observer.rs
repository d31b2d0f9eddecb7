//! Training a LEGO config, with observers that are told of its scores and clause signatures.

use std::{path::PathBuf, sync::atomic::AtomicBool};

use crate::{config::Config, signatures::AttentionSummary};
use data::Result;
use model::Weights;
use train::{Ending, Event, Moment, Score, runs::Snapshot};

/// What was measured on one test set after an epoch.
#[derive(Clone, Debug)]
pub struct EpochReport {
    pub tested_on: String,
    pub score: Score,
    /// One summary for each layer.
    pub attention: Vec<AttentionSummary>,
}

/// Receives the events of training. An observer cannot change training, except to end it by returning an error.
///
/// When a killed process is resumed, the events since the last save are sent again.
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

/// A request to train a config into a folder: [`train::Training`] for LEGO's [`Observer`]s.
#[derive(Debug)]
pub struct Training<'a>(train::Training<'a, Config>);

impl<'a> Training<'a> {
    /// The folder must be new or empty.
    pub fn new(config: &'a Config, folder: impl Into<PathBuf>) -> Self {
        Self(train::Training::new(config, folder))
    }

    /// Lets the folder hold this same run, at any stage, and goes on from its last save.
    #[must_use]
    pub fn resume(self, resume: bool) -> Self {
        Self(self.0.resume(resume))
    }

    /// Saves and returns after the step in which the flag becomes true.
    #[must_use]
    pub fn stop_on(self, flag: &'a AtomicBool) -> Self {
        Self(self.0.stop_on(flag))
    }

    /// Trains. However often it is stopped or killed and resumed, the files end with the same bytes.
    pub fn run(self, observers: &mut [&mut dyn Observer]) -> Result<Ending> {
        self.0.run(|event, _| observers.iter_mut().try_for_each(|observer| notify(*observer, event)))
    }
}

/// Calls the observer's method for an event.
pub fn notify(observer: &mut dyn Observer, event: Event<'_, Config>) -> Result<()> {
    match event {
        Event::Begin(moment) => observer.begin(moment),
        Event::Step(moment) => observer.step(moment),
        Event::Epoch(moment, reports) => observer.epoch(moment, reports),
        Event::Snapshot(snapshot, weights) => observer.snapshot(snapshot, &weights.to_weights()?),
    }
}
