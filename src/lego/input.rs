//! A batch of chains as a model's input.

use tch::Device;

use crate::{
    Result,
    lego::task::Batch,
    model::{Encoder, Input, Noise, convert::to_tensor},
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
