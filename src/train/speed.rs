//! Timing training, to report speed and to say how long a run will take.

use std::time::{Duration, Instant};

use super::{learner::Learner, plan::Plan};
use crate::{
    Result,
    config::{Config, ConfigBuilder, DeviceName},
    engine::EngineInfo,
    inspect::Inputs,
    model::{Encoder, Part, Site, Weights},
};

/// A forward pass costs about this share of a training step.
const FORWARD_SHARE: f64 = 1.0 / 3.0;
/// An estimate times about this many multiply-adds of a batch, however large the model.
const SAMPLE_WORK: f64 = 2e9;

/// How fast whole training steps ran: drawing a batch, forward, backward, clipping and the update.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Speed {
    /// The number of steps timed.
    pub steps: usize,
    /// Their median time.
    pub seconds_per_step: f64,
}

/// The median time of `work`, over at least one call and as many as fit in `duration`.
fn median_seconds(duration: Duration, mut work: impl FnMut() -> Result<()>) -> Result<Speed> {
    let (end, mut times) = (Instant::now() + duration, Vec::new());
    while times.is_empty() || Instant::now() < end {
        let began = Instant::now();
        work()?;
        times.push(began.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok(Speed { steps: times.len(), seconds_per_step: times[times.len() / 2] })
}

/// Times steps of a config on full-length chains, after one step to warm up.
pub fn time_steps(config: &Config, duration: Duration) -> Result<Speed> {
    let endless = ["aids.warm_start_steps=0", "aids.curriculum=false", "train.epochs=1000000", "train.epoch_steps=1000"];
    let config = endless.into_iter().try_fold(ConfigBuilder::from_config(config), ConfigBuilder::set)?.build()?;
    let mut learner = Learner::new(&config, &Weights::random(&config.shape(), config.seed), 0)?;
    let mut step = || learner.step().and_then(|_| learner.engine.take_outcomes()).map(drop);
    step()?;
    median_seconds(duration, step)
}

/// The seconds that hooks take to capture every layer's attention on so many test chains.
pub fn time_capture(config: &Config, inputs: usize, duration: Duration) -> Result<f64> {
    tch::set_num_threads(EngineInfo::resolve(&config.compute).threads as i32);
    let encoder = Encoder::new(&Weights::random(&config.shape(), config.seed), config.compute.device.open()?)?;
    let sites = Site::in_every_layer(Part::Pattern, config.model.layers);
    let capture = || {
        Inputs::test(config, "1", inputs).batches(config)?.try_for_each(|batch| {
            let patterns = encoder.trace(&encoder.input(&batch?)?, &sites)?;
            patterns.iter().try_for_each(|pattern| crate::model::convert::to_vec(pattern).map(drop))
        })
    };
    Ok(median_seconds(duration, capture)?.seconds_per_step)
}

/// Roughly how long a whole run takes on this machine, from a moment's timing of a smaller copy.
pub fn estimate_seconds(config: &Config) -> Result<f64> {
    let (model, mut sample) = (&config.model, config.clone());
    let layer_work = (config.task.encoding.positions(config.task.train_length) * model.width * (4 * model.width + 2 * model.feed_forward)) as f64;
    if config.compute.device == DeviceName::Cpu && layer_work * (model.layers * config.train.batch) as f64 > SAMPLE_WORK {
        sample.model.layers = model.layers.min(2);
        sample.train.batch = config.train.batch.min(16 * EngineInfo::resolve(&config.compute).threads);
    }
    // The last layer is computed only where it is read out, so it counts for less.
    let share_of_last = config.task.supervised as f64 / config.task.encoding.positions(config.task.train_length) as f64;
    let work = |config: &Config| (config.model.layers as f64 - 1.0 + share_of_last.max(0.3)) * config.train.batch as f64;
    let step = time_steps(&sample, Duration::from_millis(30))?.seconds_per_step * work(config) / work(&sample);
    let plan = Plan::new(config);
    let tested = plan.epochs() * config.story().test_sets.len() * config.task.test_chains.max(config.record.inputs);
    Ok(step * (plan.steps() as f64 + FORWARD_SHARE * tested as f64 / config.train.batch as f64))
}
