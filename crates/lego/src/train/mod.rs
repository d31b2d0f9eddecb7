//! Training through a story's experiences, resumably, with observers.
//!
//! ```no_run
//! use lego::{config::ConfigBuilder, train::Training};
//!
//! let config = ConfigBuilder::new().set("model.arch=bert")?.set("train.replay=0.01")?.build()?;
//! Training::new(&config, "checkpoints/mine").run(&mut [])?;
//! # Ok::<(), data::Error>(())
//! ```

mod ashley;
mod cost;
mod curriculum;
mod evaluation;
mod generator;
mod init;
mod metrics;
mod observer;
mod recovery;
mod sharing;
mod speed;
mod structured_start;
mod task;
#[cfg(test)]
mod tests;
mod undefined;
mod warm_start;

pub use ashley::ashley_metrics;
pub(crate) use cost::strategy_cost;
pub use init::{start_from, with_defaults_of_its_start};
pub(crate) use metrics::accuracy_metrics;
pub use metrics::run_metrics;
pub use observer::{EpochReport, Observer, Training, notify};
pub(crate) use recovery::chains_to_recover;
pub use speed::{Speed, TimeEstimator, estimate_seconds, time_capture, time_steps};
pub use train::{Ending, Moment};

use crate::config::Config;
use data::Result;
use model::{Trainable, Weights};
use train::Learner;

/// The variable, from 1, on which mastery and forgetting are judged.
const JUDGED: usize = 4;

/// A learner that has taken `steps` steps, with these weights and a fresh optimiser.
fn learner<'a>(config: &'a Config, weights: &Weights, steps: u64) -> Result<Learner<'a, Config>> {
    Learner::new(config, Trainable::of_weights(weights, config.compute.device.open()?)?, steps)
}
