//! A batch of chains as a model's input.

use ndarray::Axis;
use tch::Device;

use crate::{
    Result,
    lego::task::Batch,
    model::{Encoder, Input, Noise, convert::to_tensor},
    prompts::Prompt,
};

impl Encoder {
    /// A batch on this encoder's device, read out at every variable in chain order.
    pub fn input(&self, batch: &Batch) -> Result<Input> {
        Input::of(batch, batch.clauses(), self.device())
    }
}

impl Input {
    /// A batch, read out at its first `variables` chain positions.
    pub(crate) fn of(batch: &Batch, variables: usize, device: Device) -> Result<Self> {
        let readout = to_tensor(batch.readout.slice(ndarray::s![.., ..variables]), device)?;
        Ok(Self::new(to_tensor(batch.tokens.view(), device)?).with_readout(readout))
    }
}

impl Noise {
    /// The decoys of a batch and their noise, if the step has any.
    pub(crate) fn decoys(self, batch: &Batch) -> Option<(Batch, Self)> {
        let neighbours = || Vec::from_iter((1..=batch.inputs()).map(|input| input % batch.inputs()));
        self.of_decoys().map(|noise| (batch.select(&neighbours()), noise))
    }
}

impl Batch {
    /// One chain, read out at some chain positions, from 1.
    pub(crate) fn prompt(&self, input: usize, variables: impl Iterator<Item = usize>) -> Prompt {
        let tokens = self.tokens.index_axis(Axis(0), input);
        let mut slots =
            tokens.axis_iter(Axis(1)).map(|slot| Vec::from_iter(slot.iter().map(|&id| id as u32)));
        let first = Prompt::new(slots.next().unwrap_or_default());
        let readouts = variables.map(|variable| self.readout[[input, variable - 1]] as usize).collect();
        Prompt { summed: slots.collect(), readouts, ..first }
    }
}
