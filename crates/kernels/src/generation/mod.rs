//! A decoder's steps in generation. They have few rows, so reading the weights takes most of their time, and in
//! libtorch its many small operations take most of the rest.
//!
//! Here the lanes of a vector hold neighbouring features, and a matrix is a plain slice of rows. All arithmetic is in
//! f32, and a row's results depend neither on the other rows nor on the number of threads.

mod attention;
mod layer;
mod matrix;
mod product;

use std::sync::Arc;

use tch::Device;

use self::{
    layer::{Layer, Layers},
    matrix::PackedMatrix,
};
use crate::{dispatch::on_chosen_instructions, simd::Isa};
use data::Result;
use model::{FusedLayers, Linear, Model, Nonlinearity, Wiring};

/// A model that is ready to generate.
#[derive(Clone, Debug)]
pub struct PackedModel {
    /// Each of its matrices has a packed copy, so it gives no gradients.
    pub model: Model,
    /// The layers as kernels, for [`model::Generation::fusing`]; `None` for a model that only libtorch can run.
    pub layers: Option<Arc<dyn FusedLayers>>,
}

impl PackedModel {
    /// A model on a GPU is left as it is.
    pub fn new(model: &Model) -> Result<Self> {
        match model.device() {
            Device::Cpu => on_chosen_instructions!(simd => pack(simd, model.merged()?)),
            _ => Ok(Self::unpacked(model)),
        }
    }

    pub fn unpacked(model: &Model) -> Self {
        Self { model: model.clone(), layers: None }
    }
}

fn pack<S: Isa>(simd: S, mut model: Model) -> Result<PackedModel> {
    let _no_gradient = tch::no_grad_guard();
    let pack_matrix = |linear: &mut Linear| {
        data::interrupt::check()?;
        let matrix = Arc::new(PackedMatrix::new(simd, linear)?);
        linear.packed = Some(matrix.clone());
        Ok(matrix)
    };
    if let Ok(head) = &mut model.head {
        pack_matrix(&mut head.logits)?;
    }
    let blocks =
        model.blocks.iter_mut().map(|block| Layer::new(block, &pack_matrix)).collect::<Result<_>>()?;
    let is_fusable = model.wiring != Wiring::PostNorm
        && model.blocks.iter().all(|block| block.feed_forward.nonlinearity != Nonlinearity::Tanh);
    let layers = Layers { simd, blocks, is_parallel: model.wiring == Wiring::Parallel };
    Ok(PackedModel { model, layers: is_fusable.then(|| Arc::new(layers) as _) })
}
