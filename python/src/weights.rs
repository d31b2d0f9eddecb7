//! A model's tensors, for Python to copy.

use lego_interp::model::Model;
use pyo3::prelude::*;

use crate::{guard::exception, tensor::PyTensor};

/// The named tensors, each layer's block, and the width of a head.
pub type Parameters = (Vec<(String, PyTensor)>, Vec<usize>, i64);

/// The tensors share the model's memory.
pub fn parameters(model: &Model) -> PyResult<Parameters> {
    let all = model.merged().map_err(exception)?.named_parameters();
    let named = all.into_iter().map(|parameter| (parameter.name, PyTensor(parameter.tensor)));
    Ok((named.collect(), model.block_of.clone(), model.blocks[0].attention.head_width))
}
