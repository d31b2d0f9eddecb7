//! Experience replay from a buffer of fixed size (Chaudhry et al., arXiv 1902.10486).

use ndarray::Array3;

use super::{Step, Strategy, buffer::Buffer};
use crate::{Drawn, Task, engine::Engine, runs::Memory};
use data::Result;

#[derive(Default)]
pub(super) struct Reservoir(Buffer);

impl<T: Task> Strategy<T> for Reservoir {
    fn fill(&mut self, step: Step<'_, T>, drawn: &mut Vec<Drawn<T::Example>>) -> Result<()> {
        self.0.replay(step, drawn)?;
        Ok(())
    }

    fn observe(&mut self, step: Step<'_, T>, drawn: &[Drawn<T::Example>], _: Option<&Array3<f32>>) {
        self.0.observe(step, drawn, |_| Vec::new());
    }

    fn save(&self) -> Result<Memory> {
        self.0.save()
    }

    fn restore(&mut self, task: &T, _: &dyn Engine, memory: Memory) -> Result<()> {
        Buffer::restore(task, &memory, 0).map(|buffer| self.0 = buffer)
    }

    fn numbers_kept(&self, task: &T) -> usize {
        self.0.numbers(task)
    }
}
