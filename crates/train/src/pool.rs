//! What goes into a batch: shuffled passes over the current training set and the replayed examples.

use rand::seq::SliceRandom;

use crate::{Place, Plan, Task, config::StrategyName};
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

/// The indices of `count` training examples that stand for the experience at an index. LEGO's chains are in random
/// order, so the first ones will do. A file is often sorted, so a run on text draws its own.
pub(crate) fn representatives(task: &impl Task, experience: usize, count: usize) -> Vec<usize> {
    let settings = task.settings();
    if settings.model.is_some() {
        return (0..count).collect();
    }
    let mut random = stream(settings.seed, Purpose::Representatives, [experience as u64, 0]);
    rand::seq::index::sample(&mut random, task.experiences()[experience].examples, count).into_vec()
}

pub struct Pool {
    plan: Plan,
    /// The examples that `train.replay` keeps of each experience but the last.
    replayed: Vec<Vec<usize>>,
    seed: u64,
    batch: u64,
    /// The (experience, pass) that `order` is for.
    shuffled_for: Option<(usize, u64)>,
    order: Vec<u32>,
}

impl Pool {
    pub fn new(task: &impl Task) -> Self {
        let (seed, batch) = (task.settings().seed, task.settings().train.batch as u64);
        let (plan, last) = (Plan::new(task), task.experiences().len() - 1);
        let is_joint = task.settings().strategy.name == StrategyName::Joint;
        let shares = plan.shares(last).into_iter().take(if is_joint { 0 } else { last }).enumerate();
        let replayed = shares.map(|(experience, count)| representatives(task, experience, count)).collect();
        Self { plan, replayed, seed, batch, shuffled_for: None, order: Vec::new() }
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
            let replayed = self.replayed.get(experience).filter(|_| experience < place.experience);
            Origin { experience, index: replayed.map_or(index, |indices| indices[index]) }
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
