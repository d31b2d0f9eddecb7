//! Saving what hooks see.

use std::path::Path;

use super::Inputs;
use crate::{
    Result,
    config::Config,
    error::require,
    model::{Encoder, Site, convert::to_vec},
    store::{CaptureInfo, CaptureWriter},
};

/// Writes the tensors at some sites for some inputs. `step` is that of the encoder's weights.
pub(crate) fn save_capture(
    path: &Path,
    (config, step): (&Config, u64),
    encoder: &Encoder,
    inputs: &Inputs,
    sites: &[Site],
) -> Result<()> {
    let mut sites = sites.to_vec();
    sites.sort();
    sites.dedup();
    require!(!sites.is_empty(), "there is no site to capture; name one, such as `pattern`");
    let info = CaptureInfo {
        step,
        tested_on: inputs.set().map(str::to_owned),
        encoding: config.task.encoding,
        vocabulary: config.vocabulary().words().to_vec(),
        classes: config.story().group.names().to_vec(),
        roles: config.task.encoding.roles().iter().map(|&role| role.to_owned()).collect(),
        config: serde_json::json!(config),
    };
    let mut writer = None;
    for batch in inputs.batches(config)? {
        let batch = batch?;
        let tensors = encoder.trace(&encoder.input(&batch)?, &sites)?;
        let writer = match &mut writer {
            Some(writer) => writer,
            None => {
                let shapes =
                    tensors.iter().map(|tensor| tensor.size().iter().map(|&size| size as usize).collect());
                let declared: Vec<_> = sites.iter().copied().zip(shapes).collect();
                writer.insert(CaptureWriter::create(path, &info, inputs.count(), &batch, &declared)?)
            }
        };
        writer.append_inputs(&batch)?;
        sites.iter().zip(&tensors).try_for_each(|(&site, tensor)| writer.append(site, &to_vec(tensor)?))?;
    }
    writer.map_or(Ok(()), CaptureWriter::commit)
}
