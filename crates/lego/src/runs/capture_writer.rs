//! Writing a capture of chains.

use std::path::Path;

use serde_json::json;
use tch::Tensor;

use super::{CaptureInfo, capture};
use crate::task::Batch;
use data::Result;
use interp::observe::CaptureWriter;
use model::Site;

pub fn begin_capture(
    path: &Path,
    info: &CaptureInfo,
    inputs: usize,
    sites: &[Site],
) -> Result<CaptureWriter> {
    CaptureWriter::new(path, (capture::KIND, json!(info)), inputs, sites)
}

pub fn append_chains(writer: &mut CaptureWriter, batch: &Batch, tensors: &[Tensor]) -> Result<()> {
    let indices = [
        ("tokens", batch.tokens.clone().into_dyn()),
        ("clause", batch.clause.clone().into_dyn()),
        ("role", batch.role.clone().into_dyn()),
        ("mask", batch.role.mapv(|_| 1).into_dyn()),
        ("readout", batch.readout.clone().into_dyn()),
        ("labels", batch.labels.clone().into_dyn()),
    ];
    writer.append(&indices, tensors)
}
