//! Everything that training needs to go on from a step, in one file.

use std::path::Path;

use safetensors::Dtype;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    source::Opened,
    tensors::{TensorReader, TensorWriter},
};
use crate::{
    Result,
    model::{Layout, Shape, Weights},
};

const KIND: &str = "training state";

/// Flat weights, the optimiser's running averages, and the trainer's own record `P`.
#[derive(Clone)]
pub(crate) struct SavedState<P> {
    pub weights: Weights,
    pub moments: Vec<f32>,
    pub progress: P,
}

impl<P: Serialize + DeserializeOwned> SavedState<P> {
    pub(super) fn write(&self, path: &Path) -> Result<()> {
        let tensors = [("weights", self.weights.values()), ("moments", &self.moments[..])];
        let declared = tensors.map(|(name, values)| (name.to_owned(), Dtype::F32, vec![values.len()]));
        let mut file = TensorWriter::create(path, KIND, &self.progress, declared.to_vec())?;
        tensors.into_iter().try_for_each(|(name, values)| file.append(name, values))?;
        file.commit()
    }

    pub(super) fn read(file: Opened, shape: &Shape) -> Result<Self> {
        let mut file = TensorReader::open(file)?;
        let progress = file.info(KIND)?;
        let count = file.shape("moments")?.iter().product();
        file.expect::<f32>("weights", &[Layout::new(shape).size()])?;
        file.expect::<f32>("moments", &[count])?;
        let (mut weights, mut moments) = (Weights::zeros(shape), vec![0.0; count]);
        file.read_finite("weights", 0, weights.values_mut())?;
        file.read_finite("moments", 0, &mut moments)?;
        Ok(Self { weights, moments, progress })
    }
}
