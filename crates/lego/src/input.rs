//! A batch of chains as a model's input.

use ndarray::Axis;
use tch::Device;

use crate::task::Batch;
use data::Result;
use model::{Input, Prompt, ToInput};
use train::engine;

impl ToInput for Batch {
    /// Read out at every variable, in chain order.
    fn to_input(&self, device: Device) -> Result<Input> {
        engine::model_input(&self.for_engine(), self.clauses(), device)
    }
}

impl Batch {
    /// The part of the batch that an engine reads.
    pub fn for_engine(&self) -> engine::Batch {
        engine::Batch::new(self.tokens.clone(), self.readout.clone(), self.labels.clone())
    }

    /// One chain, read out at some chain positions, from 1.
    pub fn prompt(&self, input: usize, variables: impl Iterator<Item = usize>) -> Prompt {
        let tokens = self.tokens.index_axis(Axis(0), input);
        let mut slots =
            tokens.axis_iter(Axis(1)).map(|slot| Vec::from_iter(slot.iter().map(|&id| id as u32)));
        let first = Prompt::new(slots.next().unwrap_or_default());
        let readouts = variables.map(|variable| self.readout[[input, variable - 1]] as usize).collect();
        Prompt { summed: slots.collect(), readouts, ..first }
    }
}
