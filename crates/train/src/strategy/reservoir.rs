//! Experience replay from a buffer of fixed size (Chaudhry et al., arXiv 1902.10486).

use super::{Step, Strategy, buffer::Buffer};
use crate::{Drawn, Task, engine::Engine, runs::Memory};
use data::Result;

#[derive(Default)]
pub(super) struct Reservoir(Buffer);

impl<T: Task> Strategy<T> for Reservoir {
    fn fill(&mut self, step: Step<'_, T>, drawn: &mut Vec<Drawn<T::Example>>) -> Result<()> {
        self.0.replay(step, drawn, |_| step.taken)?;
        self.0.admit(step, drawn);
        Ok(())
    }

    fn save(&self) -> Result<Memory> {
        Ok(Memory { values: Vec::new(), counts: self.0.save() })
    }

    fn restore(&mut self, task: &T, _: &dyn Engine, memory: Memory) -> Result<()> {
        Buffer::restore(task, &memory.counts).map(|buffer| self.0 = buffer)
    }

    fn numbers_kept(&self, task: &T) -> usize {
        self.0.examples() * task.numbers_in_an_example()
    }
}
