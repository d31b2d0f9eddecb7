//! What a strategy costs in memory and time.

use std::time::Instant;

use serde::Serialize;

use super::{learner, speed::median};
use crate::config::{Config, ConfigBuilder};
use data::Result;
use model::Weights;
use train::{Plan, Task, config::StrategyName};

/// The steps of each experience in the miniature run that is timed.
const STEPS: usize = 40;
const BYTES_IN_A_NUMBER: usize = 4;

#[derive(Serialize)]
pub struct Cost {
    /// The size of everything that is kept from earlier experiences during the last one.
    memory_kb: f64,
    /// The median time of a step of the last experience.
    step_ms: f64,
    /// The median step time divided by that of plain fine-tuning. The steps of the two are timed alternately.
    relative_time: f64,
}

/// That of a custom strategy is NaN, since a run does not hold its code.
pub(crate) fn strategy_cost(config: &Config) -> Result<Cost> {
    if config.strategy.name == StrategyName::Custom {
        return Ok(Cost { memory_kb: f64::NAN, step_ms: f64::NAN, relative_time: f64::NAN });
    }
    // Long enough to fill any buffer, if the run itself is.
    let filling = config.strategy.memory.div_ceil(config.train.batch);
    let steps = Plan::new(config).places_of(0).take(STEPS.max(filling)).count();
    let short = ["train.epochs=1", &format!("train.epoch_steps={steps}")];
    let own = short
        .into_iter()
        .try_fold(ConfigBuilder::from_config(config).without_aids()?, ConfigBuilder::set)?
        .build()?;
    let mut plain = own.clone();
    (plain.strategy, plain.train.replay) = (Config::default().strategy, 0.0);
    let weights = Weights::random(&own.shape(), own.seed);
    let mut learners = [learner(&own, &weights, 0)?, learner(&plain, &weights, 0)?];
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..learners[0].plan.steps() {
        for (learner, times) in learners.iter_mut().zip(&mut times) {
            let began = Instant::now();
            learner.step().and_then(|_| learner.engine.take_outcomes())?;
            times.push(began.elapsed().as_secs_f64());
        }
    }
    let [with, without] = times.map(|mut times| median(&mut times.split_off(times.len() - steps)));
    let (strategy, last) = (&learners[0].strategy, config.story().experiences.len() - 1);
    let past_chains: usize = Plan::new(config).shares(last)[..last].iter().sum();
    let numbers = past_chains * config.numbers_in_an_example() + strategy.numbers_kept(config);
    Ok(Cost {
        memory_kb: (BYTES_IN_A_NUMBER * numbers) as f64 / 1e3,
        step_ms: with * 1e3,
        relative_time: with / without,
    })
}
