//! A batch of chains as a model's input.

use ndarray::Axis;
use tch::Device;

use crate::lego::task::Batch;
use data::Result;
use model::{Input, Noise, Prompt, ToInput, convert::to_tensor};

impl ToInput for Batch {
    /// Read out at every variable, in chain order.
    fn to_input(&self, device: Device) -> Result<Input> {
        self.input(self.clauses(), device)
    }
}

impl Batch {
    /// Read out at its first `variables` chain positions.
    pub(crate) fn input(&self, variables: usize, device: Device) -> Result<Input> {
        let readout = to_tensor(self.readout.slice(ndarray::s![.., ..variables]), device)?;
        Ok(Input::new(to_tensor(self.tokens.view(), device)?).with_readout(readout))
    }

    /// Its decoys and their noise, if the step has any.
    pub(crate) fn decoys(&self, noise: Noise) -> Option<(Self, Noise)> {
        let neighbours = || Vec::from_iter((1..=self.inputs()).map(|input| input % self.inputs()));
        noise.of_decoys().map(|noise| (self.select(&neighbours()), noise))
    }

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
