//! How many chains the generator of generative replay needs to learn an experience.

use super::generator::Generator;
use crate::config::Config;
use data::Result;
use train::{Plan, Pool, Task, strategy::Strategy};

/// For each experience, after how many of its training chains a generator that began empty knows its whole
/// graph; `None` if all of them do not suffice.
pub(crate) fn chains_to_recover(config: &Config) -> Result<Vec<Option<usize>>> {
    let (plan, mut pool) = (Plan::new(config), Pool::new(config));
    let (sets, mut needed) = (config.training_sets(None)?, Vec::new());
    for (index, experience) in config.story().experiences.iter().enumerate() {
        let whole = experience.graph.elements().len() + 3 * experience.graph.edges().count();
        let (mut generator, mut places) = (Generator::default(), plan.places_of(index));
        while let Some(place) = places.next().filter(|_| generator.numbers_kept(config) < whole) {
            for origin in pool.draw(place) {
                if origin.experience == index && generator.numbers_kept(config) < whole {
                    generator.learn(&sets.example(origin, 0)?, config.task.supervised);
                }
            }
        }
        needed.push((generator.numbers_kept(config) == whole).then_some(generator.studied()));
    }
    Ok(needed)
}
