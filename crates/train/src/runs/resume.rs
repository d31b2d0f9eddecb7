//! Everything that training needs to go on from a step, in one file.

use std::{path::Path, slice::from_ref};

use safetensors::Dtype;
use serde::{Serialize, de::DeserializeOwned};
use tch::{Device, Kind, Tensor};

use data::{
    Result,
    store::{Number, OpenFile, TensorReader, TensorWriter},
};
use model::convert::{host_values, to_vec};

const KIND: &str = "training state";
const WEIGHTS: &str = "weights";
const MOMENTS: &str = "moments";
const VALUES: &str = "strategy.values";
const COUNTS: &str = "strategy.counts";
/// Tensors are written this many values at a time, so that saving makes no copy of a model.
const PIECE: i64 = 1 << 20;

/// What a strategy remembers.
#[derive(Debug, Default)]
pub struct Memory {
    /// Tensors of any shapes, on any device. They are saved end to end in f32, and come back as [`Memory::joined`].
    pub values: Vec<Tensor>,
    pub counts: Vec<i64>,
}

impl Memory {
    /// All values in one row.
    pub fn joined(&self) -> Result<Tensor> {
        let rows = self.values.iter().map(|values| values.f_reshape([-1]));
        let mut rows = rows.collect::<std::result::Result<Vec<_>, _>>()?;
        Ok(match rows.len() {
            0 => Tensor::f_from_slice::<f32>(&[])?,
            1 => rows.remove(0),
            _ => Tensor::f_cat(&rows, 0)?,
        })
    }
}

/// The trained weights, the optimiser's running averages, the strategy's memory, and the trainer's own record `P`.
pub struct SavedState<P> {
    /// Laid out like [`model::Trainable::values`].
    pub weights: Tensor,
    pub moments: Tensor,
    pub memory: Memory,
    pub progress: P,
}

impl<P> SavedState<P> {
    pub(super) fn map<Q>(self, change: impl FnOnce(P) -> Q) -> SavedState<Q> {
        let Self { weights, moments, memory, progress } = self;
        SavedState { weights, moments, memory, progress: change(progress) }
    }

    /// A state that shares no memory with this one.
    pub fn copy(&self) -> Result<Self>
    where
        P: Clone,
    {
        let copy = |tensor: &Tensor| Tensor::f_cat(&[tensor], 0);
        let memory =
            Memory { values: vec![copy(&self.memory.joined()?)?], counts: self.memory.counts.clone() };
        let (weights, moments) = (copy(&self.weights)?, copy(&self.moments)?);
        Ok(Self { weights, moments, memory, progress: self.progress.clone() })
    }
}

impl<P: Serialize + DeserializeOwned> SavedState<P> {
    pub(super) fn write(&self, path: &Path) -> Result<()> {
        let size = |parts: &[Tensor]| parts.iter().map(Tensor::numel).sum::<usize>();
        let mut floats = vec![(WEIGHTS, from_ref(&self.weights)), (MOMENTS, from_ref(&self.moments))];
        floats.extend(Some((VALUES, &self.memory.values[..])).filter(|(_, parts)| size(parts) > 0));
        let counts = Some(&self.memory.counts[..]).filter(|counts| !counts.is_empty());
        let declared = floats.iter().map(|(name, parts)| (name.to_string(), Dtype::F32, vec![size(parts)]));
        let declared =
            declared.chain(counts.map(|counts| (COUNTS.to_owned(), Dtype::I64, vec![counts.len()])));
        let mut file = TensorWriter::create(path, KIND, &self.progress, declared.collect())?;
        for (name, parts) in floats {
            for part in parts.iter().filter(|part| part.numel() > 0) {
                let pieces = part.f_reshape([-1])?.f_split(PIECE, 0)?;
                pieces.iter().try_for_each(|piece| file.append(name, &to_vec(piece)?))?;
            }
        }
        counts.map(|counts| file.append(COUNTS, counts)).transpose()?;
        file.commit()
    }

    pub(super) fn read(file: OpenFile) -> Result<Self> {
        let mut file = TensorReader::open(file)?;
        let progress = file.info(KIND)?;
        file.shape(WEIGHTS)?;
        let (weights, moments) = (floats(&mut file, WEIGHTS)?, floats(&mut file, MOMENTS)?);
        let mut memory = Memory {
            values: vec![floats(&mut file, VALUES)?],
            counts: vec![0; length::<i64>(&file, COUNTS)?],
        };
        if !memory.counts.is_empty() {
            file.read(COUNTS, 0, &mut memory.counts)?;
        }
        Ok(Self { weights, moments, memory, progress })
    }
}

/// The length of a tensor of one dimension; 0 if the file has none of that name.
fn length<T: Number>(file: &TensorReader, name: &str) -> Result<usize> {
    let Ok(shape) = file.shape(name) else { return Ok(0) };
    file.expect::<T>(name, &[shape.iter().product()]).map(|()| shape[0])
}

fn floats(file: &mut TensorReader, name: &str) -> Result<Tensor> {
    let mut values = Tensor::f_empty([length::<f32>(file, name)? as i64], (Kind::Float, Device::Cpu))?;
    if values.numel() > 0 {
        file.read_finite(name, 0, host_values(&mut values)?)?;
    }
    Ok(values)
}
