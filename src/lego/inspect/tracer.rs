//! Every layer's attention, by the fastest way there is where no hook is needed.

use ndarray::Array4;
use tch::Device;

use crate::lego::{
    engine::{Engine, InstructionSet, UpdateRule, create_fused},
    task::Batch,
};
use data::Result;
use model::{Encoder, Part, Site, Weights, convert::to_array};

pub(crate) enum Tracer {
    Fused(Box<dyn Engine>),
    Hooks(Box<Encoder>),
}

impl Tracer {
    pub fn new(weights: &Weights, device: Device) -> Result<Self> {
        Ok(match InstructionSet::chosen() {
            instructions if device == Device::Cpu && instructions != InstructionSet::Portable => Self::Fused(
                create_fused(instructions, tch::get_num_threads() as usize, weights, UpdateRule::PLAIN)?,
            ),
            _ => Self::Hooks(Encoder::new(weights, device)?.into()),
        })
    }

    /// For each layer, `[input, head, query, key]`.
    pub fn patterns(&mut self, batch: &Batch) -> Result<Vec<Array4<f32>>> {
        match self {
            Self::Fused(engine) => Ok(engine.predict(&batch.for_engine(), true)?.patterns),
            Self::Hooks(encoder) => {
                let sites = Site::in_every_layer(Part::Pattern, encoder.shape().model.layers);
                encoder.trace(&encoder.input(batch)?, &sites)?.iter().map(to_array).collect()
            }
        }
    }
}
