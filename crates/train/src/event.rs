//! What an observer of training is told.

use crate::{Task, engine::Engine, runs::Snapshot};
use data::Result;
use model::{Model, Trainable};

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

/// After a resume from a killed process, the events since the last save are told again.
pub enum Event<'a, T: Task> {
    /// Training is about to start or go on.
    Begin(Moment),
    Step(Moment),
    /// The test sets were measured, which is usually at the end of an epoch. There is a report for each.
    Epoch(Moment, &'a [T::Report]),
    /// A snapshot was saved: at the start, after each experience, and whenever else the config asks.
    Snapshot(&'a Snapshot, &'a Trainable),
}

impl<T: Task> Clone for Event<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Task> Copy for Event<'_, T> {}

impl<T: Task> Event<'_, T> {
    /// The steps taken so far.
    pub fn step(self) -> u64 {
        match self {
            Self::Begin(moment) | Self::Step(moment) | Self::Epoch(moment, _) => moment.step,
            Self::Snapshot(snapshot, _) => snapshot.step,
        }
    }
}

/// An observer's access to the run during one event.
pub struct Live<'a> {
    pub(crate) engine: &'a dyn Engine,
    pub(crate) measures: Vec<(String, f64)>,
}

impl Live<'_> {
    /// The weights as they are now. They may share training's memory: never change them, and use
    /// [`Trainable::copy`] to keep them past the event.
    pub fn weights(&self) -> Result<Trainable> {
        self.engine.weights()
    }

    /// The model of [`Live::weights`].
    pub fn model(&self) -> Result<Model> {
        Ok(self.weights()?.model().clone())
    }

    /// What has been recorded during this event.
    pub fn measures(&self) -> &[(String, f64)] {
        &self.measures
    }

    /// Adds a row to the run's `measures.csv`. A value that is not finite leaves its cell empty.
    pub fn record(&mut self, measure: &str, value: f64) {
        self.measures.push((measure.to_owned(), value));
    }
}
