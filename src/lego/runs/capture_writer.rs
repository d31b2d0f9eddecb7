//! Writing a capture of chains.

use std::path::Path;

use serde_json::json;
use tch::Tensor;

use super::{CaptureInfo, capture};
use crate::{Result, lego::task::Batch, model::Site, store::CaptureWriter};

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
