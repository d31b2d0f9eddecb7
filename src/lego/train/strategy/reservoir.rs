//! Experience replay from a buffer of fixed size (Chaudhry et al., arXiv 1902.10486).

use ndarray::Array3;

use super::{
    buffer::Buffer,
    interface::{Step, Strategy},
};
use crate::lego::{config::Config, runs::Memory, train::drawn::Drawn};
use data::Result;

#[derive(Default)]
pub(super) struct Reservoir(Buffer);

impl Strategy for Reservoir {
    fn fill(&mut self, step: Step<'_>, drawn: &mut Vec<Drawn>) -> Result<()> {
        self.0.replay(step, drawn).map(drop)
    }

    fn observe(&mut self, step: Step<'_>, drawn: &[Drawn], _: Option<&Array3<f32>>) {
        self.0.observe(step, drawn, |_| Vec::new());
    }

    fn save(&self) -> Result<Memory> {
        Ok(self.0.save())
    }

    fn restore(&mut self, _: &Config, memory: Memory) -> Result<()> {
        Buffer::restore(&memory, 0).map(|buffer| self.0 = buffer)
    }

    fn numbers_kept(&self, config: &Config) -> usize {
        self.0.numbers(config)
    }
}
