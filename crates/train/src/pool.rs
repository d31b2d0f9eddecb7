//! What goes into a batch: shuffled passes over the current training set and the replayed examples.

use rand::seq::SliceRandom;

use crate::{Place, Plan, Task};
use data::random::{Purpose, stream};

/// Where an example is among the training sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub experience: usize,
    pub index: usize,
}

/// An example of a batch. One that a strategy put in has no origin.
#[derive(Clone, Debug)]
pub struct Drawn<Example> {
    pub origin: Option<Origin>,
    pub example: Example,
}

pub struct Pool {
    plan: Plan,
    seed: u64,
    batch: u64,
    /// The (experience, pass) that `order` is for.
    shuffled_for: Option<(usize, u64)>,
    order: Vec<u32>,
}

impl Pool {
    pub fn new(task: &impl Task) -> Self {
        let (seed, batch) = (task.settings().seed, task.settings().train.batch as u64);
        Self { plan: Plan::new(task), seed, batch, shuffled_for: None, order: Vec::new() }
    }

    /// The examples of a step.
    pub fn draw(&mut self, place: Place) -> Vec<Origin> {
        let shares = self.plan.shares(place.experience);
        let (size, batch) = (shares.iter().sum::<usize>() as u64, self.batch);
        let turns = if self.plan.has_whole_passes() {
            // The last batch of a pass may be short.
            let pass_steps = size.div_ceil(batch);
            let (pass, step) = (place.step_in_experience / pass_steps, place.step_in_experience % pass_steps);
            pass * size + step * batch..pass * size + size.min((step + 1) * batch)
        } else {
            place.step_in_experience * batch..(place.step_in_experience + 1) * batch
        };
        let origin = |turn: u64| {
            self.shuffle(place.experience, turn / size, size);
            let (mut experience, mut index) = (0, self.order[(turn % size) as usize] as usize);
            while index >= shares[experience] {
                (experience, index) = (experience + 1, index - shares[experience]);
            }
            Origin { experience, index }
        };
        turns.map(origin).collect()
    }

    fn shuffle(&mut self, experience: usize, pass: u64, size: u64) {
        if self.shuffled_for.replace((experience, pass)) != Some((experience, pass)) {
            self.order.clear();
            self.order.extend(0..size as u32);
            self.order.shuffle(&mut stream(self.seed, Purpose::BatchOrder, [experience as u64, pass]));
        }
    }
}
