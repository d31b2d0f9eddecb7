//! Capture files: the tensors at some hook sites, with the inputs that gave them.

use std::{ops::Range, path::Path};

use ndarray::{Array, Array4, Dimension, IntoDimension};
use serde::{Deserialize, Serialize};
use tch::Device;

use crate::task::{Batch, Encoding};
use data::{
    Result,
    error::require,
    store::{OpenFile, TensorReader},
};
use model::{Encoder, Part, Site, Weights, convert::to_array};

pub(super) const KIND: &str = "capture";

/// What made a capture, and what its numbers stand for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaptureInfo {
    /// The training step of the weights.
    pub step: u64,
    /// The test set whose first chains are the inputs; `None` for a typed chain.
    pub tested_on: Option<String>,
    pub encoding: Encoding,
    /// The word of each token id.
    pub vocabulary: Vec<String>,
    /// The name of each label.
    pub classes: Vec<String>,
    /// The names of roles 1, 2, ….
    pub roles: Vec<String>,
    /// The run's whole config.
    pub config: serde_json::Value,
}

pub struct Capture {
    file: TensorReader,
    info: CaptureInfo,
    inputs: usize,
    clauses: usize,
}

impl Capture {
    /// Opens a file that training or `attn --save` wrote.
    pub fn open(path: &Path) -> Result<Self> {
        Self::from_file(OpenFile::file(path)?)
    }

    pub(crate) fn from_file(file: OpenFile) -> Result<Self> {
        let file = TensorReader::open(file)?;
        let info = file.info(KIND)?;
        let [inputs, clauses] = file.shape("labels")?[..] else {
            return Err(file.problem("`labels` should be [input, chain position]; capture again"));
        };
        Ok(Self { file, info, inputs, clauses })
    }

    pub fn info(&self) -> &CaptureInfo {
        &self.info
    }

    pub fn inputs(&self) -> usize {
        self.inputs
    }

    pub fn problem(&self, problem: &str) -> data::Error {
        self.file.problem(problem)
    }

    /// Checks a stored tensor's shape. Returns a zeroed array for the range `inputs`, and the offset of that range in
    /// the tensor. The first size of `shape` is the length of the range.
    fn allocate<T: data::store::Number, D: Dimension>(
        &self,
        name: &str,
        inputs: &Range<usize>,
        shape: impl IntoDimension<Dim = D>,
    ) -> Result<(Array<T, D>, usize)> {
        require!(inputs.end <= self.inputs, "the capture has only {} inputs", self.inputs);
        let shape = shape.into_dimension();
        self.file.expect::<T>(name, &[&[self.inputs], &shape.slice()[1..]].concat())?;
        let each: usize = shape.slice()[1..].iter().product();
        Ok((Array::from_elem(shape, T::zeroed()), inputs.start * each))
    }

    fn indices<D: Dimension>(
        &mut self,
        name: &str,
        inputs: &Range<usize>,
        shape: impl IntoDimension<Dim = D>,
    ) -> Result<Array<i64, D>> {
        let (mut array, first) = self.allocate(name, inputs, shape)?;
        self.file.read(name, first, array.as_slice_mut().unwrap_or_default())?;
        Ok(array)
    }

    /// Reads the encoded chains at a range of input indices.
    pub fn batch(&mut self, inputs: Range<usize>) -> Result<Batch> {
        let (count, encoding, clauses) = (inputs.len(), self.info.encoding, self.clauses);
        let positions = encoding.positions(clauses);
        Ok(Batch {
            tokens: self.indices("tokens", &inputs, (count, positions, encoding.slots()))?,
            clause: self.indices("clause", &inputs, (count, positions))?,
            role: self.indices("role", &inputs, (count, positions))?,
            readout: self.indices("readout", &inputs, (count, clauses))?,
            labels: self.indices("labels", &inputs, (count, clauses))?,
        })
    }

    /// Whether these weights reproduce the captured attention on the first inputs, within the rounding of another
    /// device.
    pub(crate) fn is_of(&mut self, weights: &Weights) -> Result<bool> {
        let (encoder, inputs) = (Encoder::new(weights, Device::Cpu)?, 0..self.inputs.min(16));
        let sites = Site::in_every_layer(Part::Pattern, weights.shape().model.layers);
        for (fresh, layer) in
            encoder.trace(&encoder.input(&self.batch(inputs.clone())?)?, &sites)?.iter().zip(1..)
        {
            let (fresh, saved): (Array4<f32>, _) = (to_array(fresh)?, self.patterns(layer, inputs.clone())?);
            if fresh.dim() != saved.dim() || !fresh.iter().zip(&saved).all(|(a, b)| (a - b).abs() < 0.01) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// One layer's attention on some of the inputs, `[input, head, query, key]`.
    pub fn patterns(&mut self, layer: usize, inputs: Range<usize>) -> Result<Array4<f32>> {
        let name = Site::Layer(layer, Part::Pattern).to_string();
        let heads = self.file.shape(&name)?.get(1).copied().unwrap_or_default();
        let positions = self.info.encoding.positions(self.clauses);
        let (mut array, first) =
            self.allocate(&name, &inputs, (inputs.len(), heads, positions, positions))?;
        self.file.read_finite(&name, first, array.as_slice_mut().unwrap_or_default())?;
        Ok(array)
    }
}
