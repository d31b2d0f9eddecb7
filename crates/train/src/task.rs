//! What training needs to know of the thing that is learned.

use std::{fmt::Debug, path::Path};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    EpochReport, Origin,
    config::RunConfig,
    engine::{Batch, Engine, LibtorchEngine},
    strategy::Strategy,
};
use data::{Result, analysis::Table, store::OpenFile};
use model::Weights;

/// The training examples of every experience. An example is a pure function of its origin, so a buffer or a saved
/// state holds only origins.
pub trait TrainingSets<Example> {
    fn example(&self, origin: Origin) -> Example;

    fn encode(&self, examples: &[Example]) -> Result<Batch>;

    /// How many read-outs of each example, from the first on, are in the loss.
    fn supervised(&self) -> usize;
}

/// A task's examples, test sets and aids. A run's whole config implements it, since the examples depend on the
/// seed, and their encoding on the model.
pub trait Task: RunConfig {
    type Example: Clone;
    /// One layer's attention, summed over a test set.
    type AttentionSummary;
    /// An open file of attention patterns.
    type Capture;
    /// How far a curriculum has come. It is saved with the run; `()` serves a task without one.
    type Curriculum: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned;

    /// The read-out, from 1, whose accuracy decides when an experience is mastered.
    const JUDGED_READOUT: usize;

    fn starting_weights(&self) -> Result<Weights>;

    /// The full examples, or the easier ones of a [`Task::curriculum_level`].
    fn training_sets(&self, level: Option<usize>) -> Result<Box<dyn TrainingSets<Self::Example>>>;

    /// How many numbers it takes to store an example, for comparing the memory of strategies.
    fn numbers_in_an_example(&self) -> usize;

    /// The strategy `generative`, which must know how the task's examples are made.
    fn generative_replay() -> Box<dyn Strategy<Self>>;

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

    /// Measures the engine's model on a test set.
    fn evaluate(&self, engine: &mut dyn Engine, set: &str) -> Result<EpochReport<Self::AttentionSummary>>;

    /// The rows of `signatures.csv` for a layer, from 1.
    fn signature_rows(layer: usize, attention: &Self::AttentionSummary) -> Result<Table>;

    /// Saves every layer's attention on the first `inputs` examples of a test set. `step` is that of the weights.
    fn save_capture(&self, path: &Path, step: u64, weights: &Weights, set: &str, inputs: usize)
    -> Result<()>;

    /// Opens what [`Task::save_capture`] wrote, and refuses a file from another run, step or test set.
    fn open_capture(&self, file: OpenFile, step: u64, set: &str) -> Result<Self::Capture>;

    /// Whether these weights still give the captured attention.
    fn capture_is_of(capture: &mut Self::Capture, weights: &Weights) -> Result<bool>;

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
