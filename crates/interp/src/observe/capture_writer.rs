//! Writing a capture batch by batch.

use std::path::{Path, PathBuf};

use ndarray::ArrayD;
use safetensors::Dtype;
use serde_json::Value;
use tch::Tensor;

use data::{
    Result,
    error::require,
    store::{TEXT_KIND, TensorWriter},
};
use model::{Site, convert::to_vec};

const MAX_BYTES: u128 = 64 << 30;

/// Whole numbers that describe a batch's inputs, by name; the first axis is the input.
type Indices = [(&'static str, ArrayD<i64>)];

pub struct CaptureWriter {
    path: PathBuf,
    about: (&'static str, Value),
    inputs: usize,
    sites: Vec<Site>,
    /// Made once the first batch has shown the shapes.
    file: Option<TensorWriter>,
}

impl CaptureWriter {
    pub fn of_text(path: &Path, info: Value, inputs: usize, sites: &[Site]) -> Result<Self> {
        Self::new(path, (TEXT_KIND, info), inputs, sites)
    }

    pub fn new(path: &Path, about: (&'static str, Value), inputs: usize, sites: &[Site]) -> Result<Self> {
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
