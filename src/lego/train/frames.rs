//! Frames: small captures between snapshots, without weights, that show a pattern as it forms.

use super::{plan::Plan, recorder::Recorder};
use crate::lego::{
    config::Config,
    inspect::{FRAME_INPUTS, Inputs, save_capture},
};
use data::Result;
use model::{Part, Site, Weights};

const FRAMES: usize = 30;

/// Whether an epoch, from 1, is one of [`FRAMES`] evenly spread ones. In a shorter run, all are.
pub(crate) fn is_frame_epoch(config: &Config, epoch: usize) -> bool {
    let epochs = Plan::new(config).epochs();
    epoch * FRAMES / epochs > epoch.saturating_sub(1) * FRAMES / epochs
}

pub(super) fn save_frame(recorder: &Recorder<'_>, step: u64, weights: &Weights) -> Result<()> {
    let config = recorder.config;
    let model = (weights, config.compute.device.open()?);
    let sites = Site::in_every_layer(Part::Pattern, config.model.layers);
    config.story().test_sets.iter().try_for_each(|set| {
        let inputs = Inputs::test(config, &set.name, FRAME_INPUTS);
        save_capture(&recorder.writer.frame_path(step, &set.name), (config, step), model, &inputs, &sites)
    })
}
