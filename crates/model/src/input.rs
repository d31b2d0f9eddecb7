//! A batch as tensors.

use tch::{Device, Kind, Tensor};

use super::convert::to_tensor;
use crate::Prompts;
use data::Result;

/// What a [`Model`](super::Model) or an [`Encoder`](super::Encoder) reads.
#[derive(Debug)]
pub struct Input {
    /// `[input, position, slot]`.
    pub tokens: Tensor,
    pub readout: Option<Tensor>,
    /// This field and those below are `[input, position]`, and mean what they do in [`Prompts`].
    pub mask: Option<Tensor>,
    pub positions: Option<Tensor>,
    pub types: Option<Tensor>,
    pub branches: Option<Tensor>,
}

/// A task's batch, as a model reads it.
pub trait ToInput {
    /// The batch on a device, read out wherever the task has an answer.
    fn to_input(&self, device: Device) -> Result<Input>;
}

impl Input {
    /// Token ids, `[input, position, slot]`; a position's slots are summed. Every position is classified.
    pub fn new(tokens: Tensor) -> Self {
        Self { tokens, readout: None, mask: None, positions: None, types: None, branches: None }
    }

    /// Classifies only the positions with these indices, `[input, read-out]`.
    #[must_use]
    pub fn with_readout(self, readout: Tensor) -> Self {
        Self { readout: Some(readout), ..self }
    }

    /// Hides the positions at which `mask`, `[input, position]`, is 0 from attention.
    #[must_use]
    pub fn with_mask(self, mask: Tensor) -> Self {
        Self { mask: Some(mask), ..self }
    }

    pub(super) fn of_prompts(prompts: &Prompts, device: Device) -> Result<Self> {
        let tensor = |array: &ndarray::Array2<i64>| to_tensor(array.view(), device);
        Ok(Self {
            tokens: to_tensor(prompts.tokens.view(), device)?,
            readout: Some(tensor(&prompts.readouts)?),
            mask: prompts.mask.iter().any(|&real| real == 0).then(|| tensor(&prompts.mask)).transpose()?,
            positions: Some(tensor(&prompts.positions)?),
            types: Some(tensor(&prompts.types)?),
            branches: prompts
                .branches
                .iter()
                .any(|&branch| branch > 0)
                .then(|| tensor(&prompts.branches))
                .transpose()?,
        })
    }

    /// This input as it stands after some earlier columns. Positions that it gives itself are kept.
    pub(super) fn after_columns(&self, columns: i64) -> Result<Self> {
        let same = |field: &Option<Tensor>| field.as_ref().map(Tensor::shallow_clone);
        let shift = if self.positions.is_some() { 0 } else { columns };
        Ok(Self {
            tokens: self.tokens.shallow_clone(),
            readout: same(&self.readout),
            mask: same(&self.mask),
            positions: Some(self.positions()?.f_add_scalar(shift)?),
            types: same(&self.types),
            branches: same(&self.branches),
        })
    }

    /// `[input, position]`.
    pub(super) fn positions(&self) -> Result<Tensor> {
        let (inputs, length, _) = self.tokens.size3()?;
        let in_order =
            || Tensor::f_arange(length, (Kind::Int64, self.tokens.device()))?.f_expand([inputs, -1], false);
        Ok(self.positions.as_ref().map_or_else(in_order, |positions| Ok(positions.shallow_clone()))?)
    }
}
