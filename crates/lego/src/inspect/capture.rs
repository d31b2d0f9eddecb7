//! Saving what hooks see.

use std::path::Path;

use tch::Device;

use super::Inputs;
use crate::{
    config::Config,
    runs::{
        CaptureInfo,
        capture_writer::{append_chains, begin_capture},
    },
};
use data::Result;
use model::{Encoder, Part, Site, Weights, convert::to_tensor};
use train::{config::DeviceName, engine::create_predictor};

/// Writes the tensors at some sites for some inputs. `step` is that of the weights.
pub fn save_capture(
    path: &Path,
    (config, step): (&Config, u64),
    (weights, device): (&Weights, DeviceName),
    inputs: &Inputs,
    sites: &[Site],
) -> Result<()> {
    let info = CaptureInfo {
        step,
        tested_on: inputs.set().map(str::to_owned),
        encoding: config.task.encoding,
        vocabulary: config.vocabulary().words().to_vec(),
        classes: config.story().group.names().to_vec(),
        roles: config.task.encoding.roles().iter().map(|&role| role.to_owned()).collect(),
        config: serde_json::json!(config),
    };
    let mut writer = begin_capture(path, &info, inputs.count(), sites)?;
    if sites.iter().all(|site| matches!(site, Site::Layer(_, Part::Pattern))) {
        sites.iter().try_for_each(|site| site.check(weights.shape().model.layers))?;
        let mut engine = create_predictor(weights, device)?;
        for batch in inputs.batches(config)? {
            let batch = batch?;
            let patterns = engine.predict(&batch.for_engine(), true)?.patterns;
            let tensors =
                writer.sites().iter().map(|site| to_tensor(patterns[site.layer() - 1].view(), Device::Cpu));
            let tensors = tensors.collect::<Result<Vec<_>>>()?;
            append_chains(&mut writer, &batch, &tensors)?;
        }
    } else {
        let encoder = Encoder::new(weights, device.open()?)?;
        for batch in inputs.batches(config)? {
            let batch = batch?;
            let tensors = encoder.trace(&encoder.input(&batch)?, writer.sites())?;
            append_chains(&mut writer, &batch, &tensors)?;
        }
    }
    writer.commit()
}
