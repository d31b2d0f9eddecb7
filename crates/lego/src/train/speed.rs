//! Timing training, to report speed and to say how long a run will take.

use std::{
    collections::hash_map::{Entry, HashMap},
    time::{Duration, Instant},
};

use crate::{
    config::{Config, ConfigBuilder, DeviceName, EngineChoice},
    inspect::Inputs,
};
use data::Result;
use model::Weights;
use train::{
    Plan,
    engine::{EngineInfo, create_predictor, folds_attention},
};

/// A forward pass costs about this share of a training step.
const FORWARD_SHARE: f64 = 1.0 / 3.0;
/// An estimate times about this many multiply-adds of a batch, however large the model.
const SAMPLE_WORK: f64 = 2e9;

/// How fast whole training steps ran: drawing a batch, forward, backward, clipping and the update.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    pub steps: usize,
    /// The median over the steps.
    pub seconds_per_step: f64,
    /// The floating-point operations in a step's matrix products, as the engine arranges them.
    pub flops_per_step: f64,
}

/// Multiply-adds on the way forward for one chain. The way back takes twice as many.
fn forward_work(config: &Config) -> f64 {
    let (model, fused) = (&config.model, EngineInfo::resolve(&config.compute).engine == EngineChoice::Fused);
    let (all, read) = (config.task.encoding.positions(config.task.train_length), config.task.supervised);
    let (square, mixing) = (model.width * model.width, 2 * all * model.width);
    let keys_and_values = if fused && folds_attention(model) { 0 } else { 2 * square };
    let layer = |asking: usize, finished: usize| {
        all * keys_and_values
            + asking * (square + mixing)
            + finished * (square + 2 * model.width * model.feed_forward)
    };
    // On average half of the extra layers and half of the decoys are drawn, and a decoy has no backward pass.
    let more = (config.train.extra_layers as f64 + FORWARD_SHARE * config.train.decoy_layers as f64) / 2.0;
    let last = layer(if fused { read } else { all }, read);
    (all * model.embedding_width * model.width + (model.layers - 1) * layer(all, all) + last) as f64
        + more * layer(all, all) as f64
}

/// Calls `work` once, and as often as fits in `duration`; gives the count and the median time.
fn median_seconds(duration: Duration, mut work: impl FnMut() -> Result<()>) -> Result<(usize, f64)> {
    let (end, mut times) = (Instant::now() + duration, Vec::new());
    while times.is_empty() || Instant::now() < end {
        let began = Instant::now();
        work()?;
        times.push(began.elapsed().as_secs_f64());
    }
    Ok((times.len(), median(&mut times)))
}

pub(super) fn median(times: &mut [f64]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Times steps of a config on full-length chains, after one step to warm up.
#[doc(hidden)]
pub fn time_steps(config: &Config, duration: Duration) -> Result<Speed> {
    let endless = ["train.lr=0", "train.epochs=1000000", "train.epoch_steps=1000"];
    let config = endless
        .into_iter()
        .try_fold(ConfigBuilder::from_config(config).without_aids()?, ConfigBuilder::set)?
        .build()?;
    let mut learner = super::learner(&config, &Weights::random(&config.shape(), config.seed), 0)?;
    let mut step = || learner.step().and_then(|_| learner.engine.take_outcomes()).map(drop);
    step()?;
    let (steps, seconds_per_step) = median_seconds(duration, step)?;
    Ok(Speed {
        steps,
        seconds_per_step,
        flops_per_step: 6.0 * forward_work(&config) * config.train.batch as f64,
    })
}

/// The seconds that it takes to capture every layer's attention on `inputs` test chains.
#[doc(hidden)]
pub fn time_capture(config: &Config, inputs: usize, duration: Duration) -> Result<f64> {
    tch::set_num_threads(EngineInfo::resolve(&config.compute).threads as i32);
    let mut engine = create_predictor(&Weights::random(&config.shape(), config.seed), config.compute.device)?;
    let capture = || {
        Inputs::test(config, "1", inputs)
            .batches(config)?
            .try_for_each(|batch| engine.predict(&batch?.for_engine(), true).map(drop))
    };
    Ok(median_seconds(duration, capture)?.1)
}

/// Roughly how long a whole run takes on this machine, from a moment's timing of a smaller copy.
pub fn estimate_seconds(config: &Config) -> Result<f64> {
    TimeEstimator::default().seconds(config)
}

/// [`estimate_seconds`] for many runs. Those whose steps do the same work share one timing.
#[derive(Debug, Default)]
pub struct TimeEstimator {
    seconds_per_step: HashMap<String, f64>,
}

impl TimeEstimator {
    /// Roughly how long a whole run takes on this machine.
    pub fn seconds(&mut self, config: &Config) -> Result<f64> {
        self.seconds_after(config, 0)
    }

    /// Roughly how long a run takes if another run takes its first `shared_steps` for it. The result is never 0, which
    /// would mean that the run is already trained.
    pub(crate) fn seconds_after(&mut self, config: &Config, shared_steps: u64) -> Result<f64> {
        let step = match self.seconds_per_step.entry(step_shape(config)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => *unknown.insert(time_smaller_copy(config)?),
        };
        let plan = Plan::new(config);
        let tested = plan.epochs()
            * config.story().test_sets.len()
            * config.task.test_chains.max(config.record.inputs);
        let own_share = (plan.steps() - shared_steps).max(1) as f64 / plan.steps() as f64;
        Ok(own_share
            * step
            * (plan.steps() as f64 + FORWARD_SHARE * tested as f64 / config.train.batch as f64))
    }
}

/// The settings that decide how long a step takes. Of a rate of noise, all that matters is whether it is 0.
fn step_shape(config: &Config) -> String {
    let (Config { task, train, compute, .. }, mut model) = (config, config.model.clone());
    (model.init_std, model.norm_eps) = (0.0, 0.0);
    for rate in [
        &mut model.dropout,
        &mut model.attention_dropout,
        &mut model.classifier_dropout,
        &mut model.stream_noise,
        &mut model.score_noise,
    ] {
        *rate = f64::from(*rate > 0.0);
    }
    let task = (task.group.group().order(), task.encoding, task.train_length, task.supervised);
    let train = (train.batch, train.optimizer, train.extra_layers, train.decoy_layers);
    format!("{:?}", (model, task, train, config.strategy.name, compute))
}

/// The seconds of one step, scaled up from a copy that is quick to time.
fn time_smaller_copy(config: &Config) -> Result<f64> {
    let work = |config: &Config| forward_work(config) * config.train.batch as f64;
    let mut sample = config.clone();
    if config.compute.device == DeviceName::Cpu && work(config) > SAMPLE_WORK {
        sample.model.layers = config.model.layers.min(3);
        (sample.model.groups, sample.model.group_blocks) = (1, 1);
        sample.train.batch = config.train.batch.min(16 * EngineInfo::resolve(&config.compute).threads);
    }
    Ok(time_steps(&sample, Duration::from_millis(30))?.seconds_per_step * work(config) / work(&sample))
}

#[test]
fn only_another_shape_is_timed_again() {
    let mut estimator = TimeEstimator::default();
    let mut timings_after = |setting: &str| {
        let settings = ["model.layers=1", "model.width=8", "model.dropout=0.1", setting];
        let builder = settings.into_iter().try_fold(ConfigBuilder::new(), ConfigBuilder::set).unwrap();
        (estimator.seconds(&builder.build().unwrap()).unwrap(), estimator.seconds_per_step.len())
    };
    let (seconds, _) = timings_after("seed=1");
    for setting in
        ["seed=2", "train.lr=0.1", "train.weight_decay=0.1", "train.replay=0.1", "model.dropout=0.2"]
    {
        assert_eq!(timings_after(setting), (seconds, 1), "{setting}");
    }
    let (longer, timings) = timings_after("train.epochs=200");
    assert!((longer / seconds - 2.0).abs() < 1e-9 && timings == 1);
    assert_eq!([timings_after("model.width=16").1, timings_after("model.dropout=0").1], [2, 3]);
}
