//! One use of a command: how it was typed, and what a host such as Python gives it in place of files.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{
    default_name::Typed,
    output::{note, progress_bar},
    signals::stop_flag,
};
use crate::train::Observer;
use data::Result;
use hub::Checkpoint;
use interp::{
    causal::{CustomObjective, Experiment, Objective},
    diff::TextExample,
    prompts::{PairSet, TextPairs, read_texts},
};
use model::Model;

/// The first character of an argument that stands for a model in memory. No path can contain it, so such an
/// argument is never taken for a file, nor a file's name for such a model.
pub const IN_MEMORY: char = '\0';

/// What is in memory, each thing with the argument that stands for it.
#[derive(Default)]
pub struct Supplied<'a> {
    /// Models that are open already. Their arguments begin with a NUL character, and differ from one another.
    pub checkpoints: Vec<(PathBuf, &'a Checkpoint)>,
    /// In place of pairs files.
    pub pairs: Vec<(PathBuf, TextPairs)>,
    /// In place of files of texts.
    pub texts: Vec<(PathBuf, Vec<String>)>,
    /// In place of files of `diff`'s examples.
    pub examples: Vec<(PathBuf, Vec<TextExample>)>,
    /// What `--objective custom` stands for.
    pub objective: Option<CustomObjective>,
}

/// What runs a command in place of a terminal.
pub trait Host {
    /// Is told the share of some work that is done.
    fn progress(&self, share: f64, message: &str);

    /// Whether to save a run and stop training.
    fn should_stop(&self) -> bool;

    /// What else watches training.
    fn observer(&self) -> Option<Box<dyn Observer + '_>>;
}

pub struct Call<'a> {
    pub typed: Typed,
    pub supplied: Supplied<'a>,
    /// `None` in the program.
    pub host: Option<&'a dyn Host>,
}

/// A checkpoint that a command has opened, or was given.
pub enum Opened<'a> {
    Own(Box<Checkpoint>),
    Given(&'a Checkpoint),
}

impl std::ops::Deref for Opened<'_> {
    type Target = Checkpoint;

    fn deref(&self) -> &Checkpoint {
        match self {
            Self::Own(checkpoint) => checkpoint,
            Self::Given(checkpoint) => checkpoint,
        }
    }
}

/// A job's progress as a bar on a terminal, which is cleared when this is dropped.
pub struct Bar(indicatif::ProgressBar);

impl Bar {
    const STEPS: u64 = 1000;

    pub fn new() -> Self {
        Self(progress_bar(Self::STEPS))
    }
}

impl crate::jobs::Progress for Bar {
    fn report(&self, share: f64, message: &str) {
        self.0.set_message(message.to_owned());
        self.0.set_position((share * Self::STEPS as f64) as u64);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

fn find<'a, T>(supplied: &'a [(PathBuf, T)], name: &Path) -> Option<&'a T> {
    supplied.iter().find(|(known, _)| known == name).map(|(_, thing)| thing)
}

impl<'a> Call<'a> {
    pub fn is_supplied(&self, model: &Path) -> bool {
        find(&self.supplied.checkpoints, model).is_some()
    }

    pub fn checkpoint(&self, name: &Path, open: impl FnOnce() -> Result<Checkpoint>) -> Result<Opened<'a>> {
        match find(&self.supplied.checkpoints, name) {
            Some(checkpoint) => Ok(Opened::Given(checkpoint)),
            None => open().map(|checkpoint| Opened::Own(checkpoint.into())),
        }
    }

    pub fn texts(&self, path: &Path) -> Result<Vec<String>> {
        find(&self.supplied.texts, path).map_or_else(|| read_texts(path), |texts| Ok(texts.clone()))
    }

    pub fn examples(&self, path: &Path) -> Result<Vec<TextExample>> {
        find(&self.supplied.examples, path).map_or_else(|| TextExample::read(path), |given| Ok(given.clone()))
    }

    pub fn pairs(&self, path: &Path) -> Option<TextPairs> {
        find(&self.supplied.pairs, path).cloned()
    }

    pub fn experiment<'b>(
        &'b self,
        model: &'b Model,
        pairs: &'b PairSet,
        objective: Objective,
    ) -> Experiment<'b> {
        self.supplied
            .objective
            .iter()
            .fold(Experiment::new(model, pairs, objective), Experiment::with_objective)
    }

    /// A line for a terminal; a host has the warnings among the results.
    pub fn note(&self, text: impl std::fmt::Display) {
        if self.host.is_none() {
            note(text);
        }
    }

    /// Shows a bar while some work reports the share of itself that is done.
    pub fn with_progress<T>(&self, message: &'static str, work: impl FnOnce(&dyn Fn(f64)) -> T) -> T {
        if let Some(host) = self.host {
            return work(&|share| host.progress(share, message));
        }
        let bar = Bar::new();
        work(&|share| crate::jobs::Progress::report(&bar, share, message))
    }

    /// Does work that has files to clear away if it is stopped. Ctrl-C makes it fail, instead of ending the process.
    pub fn unwinding_on_stop<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.host.is_some() {
            return work();
        }
        let flag = stop_flag()?;
        data::interrupt::interruptible(move || flag.load(Ordering::SeqCst), work)
    }

    /// A flag that Ctrl-C sets; a host keeps its own signal handlers, and is asked instead.
    pub fn stop_flag(&self) -> Result<Arc<AtomicBool>> {
        if self.host.is_some() { Ok(Arc::default()) } else { stop_flag() }
    }
}
