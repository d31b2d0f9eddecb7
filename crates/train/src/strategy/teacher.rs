//! The model as it once was, to which a strategy holds the learner.

use crate::{engine::Engine, runs::Memory};
use data::Result;
use model::Trainable;

/// Only the trained parameters are copied: frozen parts, and the base of a LoRA, stay shared with the learner.
#[derive(Default)]
pub(super) struct Teacher(Option<Trainable>);

impl Teacher {
    pub fn weights(&self) -> Option<&Trainable> {
        self.0.as_ref()
    }

    /// Becomes the engine's present model.
    pub fn copy(&mut self, engine: &dyn Engine) -> Result<()> {
        // The last teacher goes first, so that memory never holds two.
        self.0 = None;
        self.0 = Some(engine.weights()?.copy()?);
        Ok(())
    }

    pub fn save(&self) -> Memory {
        let values = self.0.iter().map(|teacher| teacher.values().shallow_clone());
        Memory { values: values.collect(), counts: Vec::new() }
    }

    pub fn restore(engine: &dyn Engine, memory: &Memory) -> Result<Self> {
        let (weights, values) = (engine.weights()?, memory.joined()?);
        super::ensure_fits([0, weights.values().numel()].contains(&values.numel()))?;
        (values.numel() > 0).then(|| weights.with_values(values)).transpose().map(Self)
    }

    pub fn numbers(&self) -> usize {
        self.0.as_ref().map_or(0, |teacher| teacher.values().numel())
    }
}
