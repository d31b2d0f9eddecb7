//! Keeping a small set's tokens, since tokenising an example can cost more than a small model's step on it.

use std::cell::OnceCell;

use super::score::{Score, Scored, score};
use crate::ExampleSet;
use data::Result;
use hub::Checkpoint;
use train::engine::Engine;

/// The most tokens that a run keeps, which take about 30 MB. Larger sets are read again each time.
pub(super) const KEPT_TOKENS: u64 = 1 << 19;

pub(super) struct KeptSet {
    pub set: ExampleSet,
    /// Empty if the set is too large.
    kept: Vec<OnceCell<Scored>>,
}

impl KeptSet {
    /// Takes the set's tokens out of `room`, if they fit.
    pub fn new(set: &ExampleSet, room: &mut u64) -> Self {
        let left = room.checked_sub(set.tokens()).inspect(|&left| *room = left);
        Self { set: set.clone(), kept: vec![OnceCell::new(); left.map_or(0, |_| set.len())] }
    }

    pub fn example(&self, index: usize, checkpoint: &Checkpoint) -> Result<Scored> {
        let slot = self.kept.get(index);
        if let Some(example) = slot.and_then(OnceCell::get) {
            return Ok(example.clone());
        }
        let example = Scored::of(&self.set, index, checkpoint)?;
        Ok(slot.map_or_else(|| example.clone(), |slot| slot.get_or_init(|| example.clone()).clone()))
    }

    pub fn score(&self, engine: &mut dyn Engine, checkpoint: &Checkpoint, count: usize) -> Result<Score> {
        score(|batch| engine.judge(batch), &self.set, count, |index| self.example(index, checkpoint), &|_| ())
    }
}
