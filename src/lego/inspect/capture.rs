//! Saving what hooks see.

use std::path::Path;

use super::Inputs;
use crate::{
    Result,
    lego::{config::Config, runs::CaptureInfo},
    model::{Encoder, Site},
    store::CaptureWriter,
};

/// Writes the tensors at some sites for some inputs. `step` is that of the encoder's weights.
pub(crate) fn save_capture(
    path: &Path,
    (config, step): (&Config, u64),
    encoder: &Encoder,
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
    let mut writer = CaptureWriter::of_chains(path, &info, inputs.count(), sites)?;
    for batch in inputs.batches(config)? {
        let batch = batch?;
        writer.append_chains(&batch, &encoder.trace(&encoder.input(&batch)?, writer.sites())?)?;
    }
    writer.commit()
}
