//! Writing a capture batch by batch.

use std::path::{Path, PathBuf};

use ndarray::ArrayD;
use safetensors::Dtype;
use serde_json::{Value, json};
use tch::Tensor;

use super::{
    CaptureInfo, capture,
    source::Opened,
    tensors::{TensorReader, TensorWriter},
};
use crate::{
    Result,
    error::require,
    model::{Site, convert::to_vec},
    task::Batch,
};

const TEXT_KIND: &str = "text capture";
const MAX_BYTES: u128 = 64 << 30;

/// Whole numbers that describe a batch's inputs, by name; the first axis is the input.
type Indices = [(&'static str, ArrayD<i64>)];

pub(crate) struct CaptureWriter {
    path: PathBuf,
    about: (&'static str, Value),
    inputs: usize,
    sites: Vec<Site>,
    /// Made once the first batch has shown the shapes.
    file: Option<TensorWriter>,
}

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
            || Opened::file(path).and_then(TensorReader::open).is_ok_and(is_capture),
        "{} exists and is no capture, so it is left alone; choose another file",
        path.display()
    );
    Ok(())
}

impl CaptureWriter {
    pub fn of_chains(path: &Path, info: &CaptureInfo, inputs: usize, sites: &[Site]) -> Result<Self> {
        Self::new(path, (capture::KIND, json!(info)), inputs, sites)
    }

    pub fn of_text(path: &Path, info: Value, inputs: usize, sites: &[Site]) -> Result<Self> {
        Self::new(path, (TEXT_KIND, info), inputs, sites)
    }

    fn new(path: &Path, about: (&'static str, Value), inputs: usize, sites: &[Site]) -> Result<Self> {
        let mut sites = sites.to_vec();
        sites.sort();
        sites.dedup();
        require!(!sites.is_empty(), "there is no site to capture; name one, such as `pattern`");
        Ok(Self { path: path.to_owned(), about, inputs, sites, file: None })
    }

    /// The sites, in the order in which their tensors are to be given.
    pub fn sites(&self) -> &[Site] {
        &self.sites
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

    pub fn append(&mut self, indices: &Indices, tensors: &[Tensor]) -> Result<()> {
        let mut file = self.file.take().map_or_else(|| self.create(indices, tensors), Ok)?;
        indices.iter().try_for_each(|(name, array)| file.append(name, &array.flatten().to_vec()))?;
        self.sites
            .iter()
            .zip(tensors)
            .try_for_each(|(site, tensor)| file.append(&site.to_string(), &to_vec(tensor)?))?;
        self.file = Some(file);
        Ok(())
    }

    fn create(&self, indices: &Indices, tensors: &[Tensor]) -> Result<TensorWriter> {
        let whole = |shape: &[usize]| [&[self.inputs], &shape[1..]].concat();
        let sizes = |tensor: &Tensor| Vec::from_iter(tensor.size().into_iter().map(|size| size as usize));
        let indices =
            indices.iter().map(|(name, array)| (name.to_string(), Dtype::I64, whole(array.shape())));
        let values = self
            .sites
            .iter()
            .zip(tensors)
            .map(|(site, tensor)| (site.to_string(), Dtype::F32, whole(&sizes(tensor))));
        let declared: Vec<_> = indices.chain(values).collect();
        let bytes: u128 =
            declared.iter().map(|(_, _, shape)| shape.iter().fold(4, |all, &size| all * size as u128)).sum();
        require!(
            bytes <= MAX_BYTES,
            "the capture would take {} GB, past the limit of {} GB; use fewer inputs or sites",
            bytes >> 30,
            MAX_BYTES >> 30
        );
        TensorWriter::create(&self.path, self.about.0, &self.about.1, declared)
    }

    pub fn commit(self) -> Result<()> {
        self.file.map_or(Ok(()), TensorWriter::commit)
    }
}
