//! Joint training: every experience at once, for as many steps as the story has. The upper bound.

use super::interface::Strategy;
use crate::lego::config::Config;

pub(super) struct Joint;

impl Strategy for Joint {
    fn shares(&self, config: &Config, _: usize) -> Vec<usize> {
        vec![config.task.train_chains; config.story().experiences.len()]
    }

    fn epoch_steps(&self, config: &Config) -> Option<usize> {
        Some(match config.train.epoch_steps {
            0 => config.task.train_chains.div_ceil(config.train.batch),
            steps => steps,
        })
    }
}
