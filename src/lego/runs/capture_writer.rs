//! Writing a capture of chains.

use std::path::Path;

use serde_json::{Value, json};
use tch::Tensor;

use super::{CaptureInfo, capture};
use crate::{
    Result,
    error::require,
    lego::task::Batch,
    model::Site,
    store::{CaptureWriter, OpenFile, TensorReader, capture_writer::TEXT_KIND},
};

/// Refuses a path at which a capture would replace something other than an older capture.
#[doc(hidden)]
pub fn check_capture_path(path: &Path) -> Result<()> {
    require!(
        !path.ancestors().nth(2).is_some_and(|folder| folder.join(super::manifest::MANIFEST).exists()),
        "{} is among a run's snapshots, which are left alone; choose another folder",
        path.display()
    );
    let is_capture =
        |file: TensorReader| [capture::KIND, TEXT_KIND].iter().any(|kind| file.info::<Value>(kind).is_ok());
    require!(
        path.metadata().map_or(true, |about| about.len() == 0)
            || OpenFile::file(path).and_then(TensorReader::open).is_ok_and(is_capture),
        "{} exists and is no capture, so it is left alone; choose another file",
        path.display()
    );
    Ok(())
}

impl CaptureWriter {
    pub fn of_chains(path: &Path, info: &CaptureInfo, inputs: usize, sites: &[Site]) -> Result<Self> {
        Self::new(path, (capture::KIND, json!(info)), inputs, sites)
    }

    pub fn append_chains(&mut self, batch: &Batch, tensors: &[Tensor]) -> Result<()> {
        let indices = [
            ("tokens", batch.tokens.clone().into_dyn()),
            ("clause", batch.clause.clone().into_dyn()),
            ("role", batch.role.clone().into_dyn()),
            ("mask", batch.role.mapv(|_| 1).into_dyn()),
            ("readout", batch.readout.clone().into_dyn()),
            ("labels", batch.labels.clone().into_dyn()),
        ];
        self.append(&indices, tensors)
    }
}
