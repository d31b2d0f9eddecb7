//! What goes into a batch: shuffled passes over the current training set and the replayed chains.

use rand::seq::SliceRandom;

use super::{
    drawn::{Drawn, Origin},
    place::Place,
    strategy::{self, Strategy},
};
use crate::lego::{config::Config, task::Dataset};
use data::{
    Result,
    random::{Purpose, stream},
};

pub(super) struct Pool {
    config: Config,
    /// Each experience's training chains, and their length.
    sets: (Vec<Dataset>, usize),
    /// The `shares` of an experience, and its index.
    shares: (Vec<usize>, usize),
    /// Asked only what follows from the config; the one that learns is the learner's.
    strategy: Box<dyn Strategy>,
    /// The (experience, pass) that `order` is for.
    shuffled_for: Option<(usize, u64)>,
    order: Vec<u32>,
}

impl Pool {
    pub fn new(config: &Config) -> Self {
        let strategy = strategy::create(config);
        Self {
            config: config.clone(),
            sets: (Vec::new(), 0),
            shares: (strategy.shares(config, 0), 0),
            strategy,
            shuffled_for: None,
            order: Vec::new(),
        }
    }

    /// The batch of a step, as chains of so many clauses.
    pub fn draw(&mut self, place: Place, clauses: usize) -> Result<Vec<Drawn>> {
        if self.sets.1 != clauses {
            self.sets = (self.config.training_chains(clauses)?, clauses);
        }
        if self.shares.1 != place.experience {
            self.shares = (self.strategy.shares(&self.config, place.experience), place.experience);
        }
        let shares = self.shares.0.clone();
        let (size, batch) = (shares.iter().sum::<usize>() as u64, self.config.train.batch as u64);
        let turns = if self.strategy.epoch_steps(&self.config).is_none() {
            // The last batch of a pass may be short.
            let (pass, step) = (
                place.step_in_experience / size.div_ceil(batch),
                place.step_in_experience % size.div_ceil(batch),
            );
            pass * size + step * batch..pass * size + size.min((step + 1) * batch)
        } else {
            place.step_in_experience * batch..(place.step_in_experience + 1) * batch
        };
        let chain = |turn: u64| {
            self.shuffle(place.experience, turn / size, size);
            let (mut experience, mut index) = (0, self.order[(turn % size) as usize] as usize);
            while index >= shares[experience] {
                (experience, index) = (experience + 1, index - shares[experience]);
            }
            Drawn { origin: Some(Origin { experience, index }), chain: self.sets.0[experience].chain(index) }
        };
        Ok(turns.map(chain).collect())
    }

    /// The training sets that the last batch was drawn from.
    pub fn sets(&self) -> &[Dataset] {
        &self.sets.0
    }

    fn shuffle(&mut self, experience: usize, pass: u64, size: u64) {
        if self.shuffled_for.replace((experience, pass)) != Some((experience, pass)) {
            self.order.clear();
            self.order.extend(0..size as u32);
            self.order.shuffle(&mut stream(self.config.seed, Purpose::BatchOrder, [experience as u64, pass]));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::{super::plan::Plan, *};

    #[test]
    fn a_pass_holds_each_current_chain_and_a_fixed_fraction_of_each_past_set_once() {
        let mut config = Config::default();
        (config.task.train_chains, config.train.replay, config.train.epoch_steps, config.train.batch) =
            (100, 0.07, 0, 16);
        let (plan, mut pool) = (Plan::new(&config), Pool::new(&config));
        let mut epoch = |number: usize| -> Vec<Drawn> {
            let places =
                (0..plan.steps()).filter_map(|taken| plan.place(taken)).filter(|place| place.epoch == number);
            places.flat_map(|place| pool.draw(place, 6).unwrap()).collect()
        };
        let (first, last, next) = (epoch(0), epoch(200), epoch(201));
        let from = |drawn: &[Drawn], index| {
            drawn
                .iter()
                .filter(|one| one.origin.unwrap().experience == index)
                .cloned()
                .collect::<HashSet<_>>()
        };
        assert_eq!((last.len(), [0, 1, 2].map(|index| from(&last, index).len())), (114, [7, 7, 100]));
        assert!(from(&last, 0).is_subset(&from(&first, 0)));
        assert_eq!(from(&last, 0), from(&next, 0));
        assert_ne!(last, next);
    }
}
