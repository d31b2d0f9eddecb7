//! What a strategy must offer, what it is told of a step, and what all strategies share.

use ndarray::Array3;
use rand_chacha::ChaCha8Rng;

use crate::lego::{
    config::Config,
    engine::{Engine, Loss},
    runs::Memory,
    task::{Batch, Dataset},
    train::{drawn::Drawn, place::Place},
};
use data::{
    Error, Result,
    random::{Purpose, stream},
};
use model::Noise;

/// The step that is being taken.
#[derive(Clone, Copy)]
pub(in crate::lego::train) struct Step<'a> {
    pub config: &'a Config,
    pub place: Place,
    /// Each experience's training chains, at this step's length.
    pub sets: &'a [Dataset],
    /// The steps before it.
    pub taken: u64,
    /// Less than `task.train_length` while a curriculum grows.
    pub clauses: usize,
    pub noise: Noise,
}

impl Step<'_> {
    pub fn supervised(&self) -> usize {
        self.config.task.supervised.min(self.clauses)
    }

    pub(super) fn random(&self, purpose: Purpose) -> ChaCha8Rng {
        stream(self.config.seed, purpose, [self.taken, 0])
    }

    /// How many of a batch's chains stay; the rest make room, so that a step costs the same.
    pub(super) fn staying(&self, batch: usize) -> usize {
        let replaced = self.config.strategy.replaced(batch);
        if self.place.experience == 0 { batch } else { batch.saturating_sub(replaced).max(1) }
    }
}

pub(in crate::lego::train) trait Strategy {
    /// How many chains of each experience are shuffled together during the one at this index.
    fn shares(&self, config: &Config, experience: usize) -> Vec<usize> {
        // Without the margin, 7% of 100 would be rounded up to 8.
        let kept = (config.train.replay * config.task.train_chains as f64 * (1.0 - 1e-12)).ceil() as usize;
        [vec![kept; experience], vec![config.task.train_chains]].concat()
    }

    /// The steps of an epoch; `None` if it is one whole pass over the `shares`.
    fn epoch_steps(&self, config: &Config) -> Option<usize> {
        Some(config.train.epoch_steps).filter(|&steps| steps > 0)
    }

    /// Changes the chains that were drawn.
    fn fill(&mut self, _step: Step<'_>, _drawn: &mut Vec<Drawn>) -> Result<()> {
        Ok(())
    }

    /// Sets the engine's gradient.
    fn backward(&mut self, step: Step<'_>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        cross_entropy(step, engine, batch)
    }

    /// Whether it must see every step's logits, for which a GPU has to wait.
    fn needs_logits(&self) -> bool {
        false
    }

    /// Sees a step's chains after its update; with their logits from before it, if it needs them.
    fn observe(&mut self, _step: Step<'_>, _drawn: &[Drawn], _logits: Option<&Array3<f32>>) {}

    /// The last step of an experience has been taken, and another follows.
    fn end_experience(&mut self, _step: Step<'_>, _engine: &mut dyn Engine) -> Result<()> {
        Ok(())
    }

    /// Its whole state.
    fn save(&self) -> Result<Memory> {
        Ok(Memory::default())
    }

    /// Goes back to a saved state.
    fn restore(&mut self, _config: &Config, _memory: Memory) -> Result<()> {
        Ok(())
    }

    /// How many numbers it carries from one experience to the next, apart from the chains of `shares`.
    fn numbers_kept(&self, _config: &Config) -> usize {
        0
    }
}

/// A chain is a variable, a relation and a place for each clause, and its labels.
pub(in crate::lego::train) fn numbers_in_a_chain(config: &Config) -> usize {
    3 * config.task.train_length + config.task.supervised
}

pub(super) fn cross_entropy(step: Step<'_>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
    engine.backward(&batch.for_engine(), step.supervised(), Loss::CrossEntropy, step.noise)
}

/// Refuses a saved state that does not have the form which the strategy gave it.
pub(super) fn ensure_fits(fits: bool) -> Result<()> {
    let problem = "the saved state of the strategy does not fit this run; restore the run's resume/ folder";
    fits.then_some(()).ok_or_else(|| Error::Failed(problem.into()))
}
