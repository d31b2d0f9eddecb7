//! How many chains the generator of generative replay needs to learn an experience.

use super::{
    plan::Plan,
    pool::Pool,
    strategy::{Generator, Strategy},
};
use crate::lego::config::Config;
use data::Result;

/// For each experience, after how many of its training chains a generator that began empty knows its whole
/// graph; `None` if all of them do not suffice.
pub(crate) fn chains_to_recover(config: &Config) -> Result<Vec<Option<usize>>> {
    let (plan, mut pool) = (Plan::new(config), Pool::new(config));
    let mut needed = Vec::new();
    for (index, experience) in config.story().experiences.iter().enumerate() {
        let whole = experience.graph.elements().len() + 3 * experience.graph.edges().count();
        let (mut generator, mut places) = (Generator::default(), plan.places_of(index));
        while let Some(place) = places.next().filter(|_| generator.numbers_kept(config) < whole) {
            for one in pool.draw(place, config.task.train_length)? {
                if one.is_new_in(place) && generator.numbers_kept(config) < whole {
                    generator.learn(&one.chain, config.task.supervised);
                }
            }
        }
        needed.push((generator.numbers_kept(config) == whole).then_some(generator.studied()));
    }
    Ok(needed)
}
