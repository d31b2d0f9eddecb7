//! The model and the batch of one step, as a Python strategy sees them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use lego_interp::training::{
    Origin, Sequence,
    engine::{Batch, model_input},
};
use lego_interp::{
    Result,
    model::{Model, NoHook, Noise, Pass, Prompt, Trainable},
    tch::Tensor,
};
use pyo3::prelude::*;

use crate::{guard::exception, tensor::PyTensor};

/// An example's tokens as `[slot][position]`, its segments, its read-outs and its targets.
pub type Row = (Vec<Vec<u32>>, Vec<u32>, Vec<usize>, Vec<u32>);

/// How a task lays out its examples.
#[derive(Clone, Copy)]
pub struct Format {
    pub supervised: usize,
    /// RoBERTa's is not 0.
    pub first_position: usize,
}

impl Format {
    pub fn of(batch: &Batch, supervised: usize) -> Self {
        Self { supervised, first_position: batch.position_ids.as_ref().map_or(0, |ids| ids[[0, 0]] as usize) }
    }

    /// Read-outs that are not in the loss are left out, so that a strategy cannot learn their labels.
    fn row(self, batch: &Batch, input: usize) -> Row {
        let (positions, readouts) = (0..batch.lengths[input], 0..batch.targets[input].min(self.supervised));
        let slot = |slot| positions.clone().map(|at| batch.tokens[[input, at, slot]] as u32).collect();
        (
            (0..batch.tokens.dim().2).map(slot).collect(),
            positions
                .clone()
                .map(|at| batch.types.as_ref().map_or(0, |types| types[[input, at]] as u32))
                .collect(),
            readouts.clone().map(|at| batch.readout[[input, at]] as usize).collect(),
            readouts.map(|at| batch.labels[[input, at]] as u32).collect(),
        )
    }

    pub fn batch(self, rows: Vec<Row>) -> Result<Batch> {
        let sequence = |(slots, types, readouts, targets): Row| {
            let mut slots = slots.into_iter();
            let mut prompt = Prompt::new(slots.next().unwrap_or_default());
            prompt.positions.iter_mut().for_each(|position| *position += self.first_position);
            Sequence { prompt: Prompt { summed: slots.collect(), types, readouts, ..prompt }, targets }
        };
        Batch::of(&Vec::from_iter(rows.into_iter().map(sequence)))
    }
}

pub struct LiveStep {
    pub weights: Trainable,
    /// The same model, with trained parameters that autograd follows.
    pub model: Model,
    pub batch: Batch,
    pub origins: Vec<Option<Origin>>,
    pub format: Format,
    pub noise: Noise,
}

impl LiveStep {
    fn logits(&self, model: &Model, batch: &Batch, noise: Noise) -> Result<Tensor> {
        batch.check_for(model)?;
        let (input, mut hook) = (model_input(batch, self.format.supervised, model.device())?, NoHook);
        let mut pass = Pass::new(model, &input, &mut hook)?;
        pass.noise = Some((noise, *self.weights.dropout()));
        let (inputs, readouts): (Vec<_>, Vec<_>) =
            batch.target_places(self.format.supervised).map(|[input, at]| (input as i64, at as i64)).unzip();
        model.logits(
            &pass
                .run()?
                .f_index(&[Some(Tensor::f_from_slice(&inputs)?), Some(Tensor::f_from_slice(&readouts)?)])?,
        )
    }
}

/// It owns all that it shows, so Python may keep it.
#[pyclass(frozen)]
pub struct StrategyStep(Mutex<LiveStep>);

impl From<LiveStep> for StrategyStep {
    fn from(step: LiveStep) -> Self {
        Self(Mutex::new(step))
    }
}

impl StrategyStep {
    fn step(&self) -> MutexGuard<'_, LiveStep> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl StrategyStep {
    /// The trained parameters, in their order. A tied table comes once.
    fn parameters(&self) -> Vec<(String, PyTensor)> {
        let step = self.step();
        let named = step.model.named_parameters().into_iter();
        let by_index = named.filter_map(|named| Some((step.weights.index_of(&named.name)?, named.tensor)));
        let name =
            |(index, tensor): (usize, _)| (step.weights.parameters()[index].name.clone(), PyTensor(tensor));
        std::collections::BTreeMap::from_iter(by_index).into_iter().map(name).collect()
    }

    /// Each example, with its experience and its index there, from 0.
    fn examples(&self) -> Vec<(Row, Option<(usize, usize)>)> {
        let step = self.step();
        let example = |(input, origin): (usize, &Option<Origin>)| {
            (step.format.row(&step.batch, input), origin.map(|origin| (origin.experience, origin.index)))
        };
        step.origins.iter().enumerate().map(example).collect()
    }

    fn logits(&self) -> PyResult<PyTensor> {
        let step = self.step();
        step.logits(&step.model, &step.batch, step.noise).map(PyTensor).map_err(exception)
    }

    /// Without dropout. `parameters` take the place of [`Self::parameters`].
    fn logits_of(&self, rows: Vec<Row>, parameters: Vec<PyTensor>) -> PyResult<PyTensor> {
        let (step, tensors) = (self.step(), Vec::from_iter(parameters.into_iter().map(|tensor| tensor.0)));
        let logits =
            || step.logits(&step.weights.model_over(&tensors)?, &step.format.batch(rows)?, Noise::OFF);
        logits().map(PyTensor).map_err(exception)
    }
}
