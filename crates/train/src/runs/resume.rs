//! Everything that training needs to go on from a step, in one file.

use std::path::Path;

use safetensors::Dtype;
use serde::{Serialize, de::DeserializeOwned};

use data::{
    Result,
    store::{Number, OpenFile, TensorReader, TensorWriter},
};
use model::{Shape, Weights};

const KIND: &str = "training state";
const VALUES: &str = "strategy.values";
const COUNTS: &str = "strategy.counts";

/// What a strategy remembers.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub values: Vec<f32>,
    pub counts: Vec<i64>,
}

/// Flat weights, the optimiser's running averages, the strategy's memory, and the trainer's own record `P`.
#[derive(Clone)]
pub struct SavedState<P> {
    pub weights: Weights,
    pub moments: Vec<f32>,
    pub memory: Memory,
    pub progress: P,
}

impl<P> SavedState<P> {
    pub(super) fn map<Q>(self, change: impl FnOnce(P) -> Q) -> SavedState<Q> {
        SavedState {
            weights: self.weights,
            moments: self.moments,
            memory: self.memory,
            progress: change(self.progress),
        }
    }
}

impl<P: Serialize + DeserializeOwned> SavedState<P> {
    pub(super) fn write(&self, path: &Path) -> Result<()> {
        let mut floats = vec![("weights", self.weights.values()), ("moments", &self.moments[..])];
        floats.extend(Some((VALUES, &self.memory.values[..])).filter(|(_, values)| !values.is_empty()));
        let counts = Some(&self.memory.counts[..]).filter(|counts| !counts.is_empty());
        let declared = floats.iter().map(|(name, values)| (name.to_string(), Dtype::F32, vec![values.len()]));
        let declared =
            declared.chain(counts.map(|counts| (COUNTS.to_owned(), Dtype::I64, vec![counts.len()])));
        let mut file = TensorWriter::create(path, KIND, &self.progress, declared.collect())?;
        floats.into_iter().try_for_each(|(name, values)| file.append(name, values))?;
        counts.map(|counts| file.append(COUNTS, counts)).transpose()?;
        file.commit()
    }

    pub(super) fn read(file: OpenFile, shape: &Shape) -> Result<Self> {
        let mut file = TensorReader::open(file)?;
        let progress = file.info(KIND)?;
        file.expect::<f32>("weights", &[shape.parameters()])?;
        let mut weights = Weights::zeros(shape);
        file.read_finite("weights", 0, weights.values_mut())?;
        let (moments, values) = (vector(&mut file, "moments")?, vector(&mut file, VALUES)?);
        if !moments.iter().chain(&values).all(|value: &f32| value.is_finite()) {
            return Err(file.problem("holds NaN or infinity; restore the run's own file"));
        }
        Ok(Self { weights, moments, memory: Memory { values, counts: vector(&mut file, COUNTS)? }, progress })
    }
}

/// A tensor of one dimension; empty if the file has none of that name.
fn vector<T: Number>(file: &mut TensorReader, name: &str) -> Result<Vec<T>> {
    let Ok(shape) = file.shape(name) else { return Ok(Vec::new()) };
    file.expect::<T>(name, &[shape.iter().product()])?;
    let mut values = vec![T::zeroed(); shape[0]];
    file.read(name, 0, &mut values).map(|()| values)
}
