//! What training needs to know of the thing that is learned.

use std::{fmt::Debug, path::Path};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Origin, Place,
    config::{Experience, RunConfig, Settings},
    engine::{Batch, Engine, LibtorchEngine},
    strategy::Strategy,
};
use data::{Result, analysis::Table};
use model::Trainable;

/// The training examples of every experience. An example is a pure function of its origin and the step, so a buffer
/// or a saved state holds only origins.
pub trait TrainingSets<Example> {
    /// `step` is the number of steps taken so far, from which a task may draw fresh masks.
    fn example(&self, origin: Origin, step: u64) -> Result<Example>;

    fn encode(&self, examples: &[Example]) -> Result<Batch>;

    /// How many read-outs of each example, from the first on, are in the loss. By default all are.
    fn supervised(&self) -> usize {
        usize::MAX
    }
}

/// A report's rows for the logs. Training puts `epoch`, `step`, `trained_on` and `tested_on` in front of each.
#[derive(Clone, Debug)]
pub struct ReportRows {
    pub accuracy: Table,
    pub signatures: Table,
    /// False if a loss is NaN or infinite, which ends the run.
    pub is_finite: bool,
}

/// A model to start from, its examples and test sets, and the way its snapshots are saved.
pub trait Task: Sized {
    /// What `run.toml` holds.
    type Config: RunConfig;
    type Example: Clone;
    /// What is measured on one test set.
    type Report;
    /// How far a curriculum has come. It is saved with the run; `()` serves a task without one.
    type Curriculum: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned;

    /// The read-out, from 1, whose accuracy decides when an experience is mastered.
    const JUDGED_READOUT: usize = 1;

    fn config(&self) -> &Self::Config;

    fn settings(&self) -> Settings<'_> {
        self.config().settings()
    }

    /// In the order of training.
    fn experiences(&self) -> Vec<Experience>;

    /// The model before the first step, on the run's device. Training may change it in place.
    fn start(&self) -> Result<Trainable>;

    /// A model of the right form for a saved state to overwrite, so that a run can go on after its start is gone.
    fn stand_in(&self) -> Option<Trainable> {
        None
    }

    /// The full examples, or the easier ones of a [`Task::curriculum_level`].
    fn training_sets(&self, level: Option<usize>) -> Result<Box<dyn TrainingSets<Self::Example> + '_>>;

    /// How many numbers it takes to store an example, for comparing the memory of strategies.
    fn numbers_in_an_example(&self) -> usize;

    /// The strategy `generative`, which must know how the task's examples are made.
    fn generative_replay(&self) -> Result<Box<dyn Strategy<Self>>>;

    /// The level of the next step in the experience at an index; `None` if the step takes full examples.
    fn curriculum_level(&self, _curriculum: &Self::Curriculum, _experience: usize) -> Option<usize> {
        None
    }

    /// Takes the accuracy on each supervised read-out of a step that had a level.
    fn advance_curriculum(_curriculum: &mut Self::Curriculum, _accuracy: &[f64]) {}

    /// Takes the step of the warm start that follows `taken` others. Those steps come before experience 1.
    fn warm_start_step(&self, _engine: &mut LibtorchEngine, _taken: u64) -> Result<()> {
        Ok(())
    }

    /// The names of the test sets.
    fn test_sets(&self) -> Vec<String>;

    /// Whether the test sets are measured after this many steps. `place` is that of the last step, and `None` at
    /// the start.
    fn is_evaluated(&self, _step: u64, place: Option<Place>) -> bool {
        place.is_some_and(|place| place.ends_epoch)
    }

    /// Measures the engine's model on a test set.
    fn evaluate(&self, engine: &mut dyn Engine, set: &str) -> Result<Self::Report>;

    fn rows(report: &Self::Report) -> Result<ReportRows>;

    /// Saves the weights of a step in its folder, which may not exist yet. Two snapshots may share a step.
    fn save_snapshot(&self, folder: &Path, step: u64, weights: &Trainable) -> Result<()>;

    /// Saves every layer's attention on the first `inputs` examples of a test set. `step` is that of the weights.
    fn save_capture(
        &self,
        path: &Path,
        step: u64,
        weights: &Trainable,
        set: &str,
        inputs: usize,
    ) -> Result<()>;

    /// A key that is the same for two runs that might share their first steps; `None` if this run shares none.
    fn sharing_key(&self) -> Option<String> {
        None
    }

    /// The steps, to the end of some experience, after which both runs have the same weights and optimiser.
    fn shared_steps(&self, _other: &Self) -> u64 {
        0
    }

    /// Whether one evaluation serves both runs while they share their steps.
    fn has_test_sets_of(&self, _other: &Self) -> bool {
        false
    }
}
