//! The weights, and the packed copies of them that the kernels read.

use super::{
    bf16::Bf16,
    fold::{self, Folded},
    linear::{Linear, Map, matrix},
    norm::Norm,
};
use model::{Affine, BlockLayout, Weights};

pub(super) struct Prepared {
    weights: Weights,
    /// By the index of each map's weight in the layout.
    maps: Vec<Linear>,
    /// Scratch space, present if attention is folded.
    folded: Option<Folded>,
    /// With folding, each block's `O v`, by the index of its value map's bias.
    value_biases: Vec<Vec<f32>>,
    /// Set if the steps' products are in bfloat16.
    pub bf16: Option<Bf16>,
    /// Whether a step is being taken; evaluation is in f32.
    pub is_training: bool,
    stale: bool,
}

impl Prepared {
    pub fn new(weights: Weights, bf16: Option<Bf16>) -> Self {
        let model = &weights.shape().model;
        Self {
            maps: weights.parameters().iter().map(|_| Linear::default()).collect(),
            folded: fold::folds_attention(model).then(|| Folded::new(model.width)),
            value_biases: vec![Vec::new(); weights.parameters().len()],
            weights,
            bf16,
            is_training: false,
            stale: true,
        }
    }

    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        self.stale = true;
        self.weights.values_mut()
    }

    /// Whether the query and output maps also do the work of the key and value maps.
    pub fn is_folded(&self) -> bool {
        self.folded.is_some()
    }

    pub fn map(&self, map: Affine) -> Map<'_> {
        Map(&self.maps[map.weight], self.bf16.filter(|_| self.is_training))
    }

    /// What the value map's bias adds to folded attention's output.
    pub fn value_bias(&self, block: &BlockLayout) -> &[f32] {
        &self.value_biases[block.value.bias]
    }

    pub fn norm(&self, norm: Affine) -> Norm<'_> {
        let epsilon = self.weights.shape().model.norm_eps as f32;
        Norm { gain: self.weights.at(norm.weight), bias: self.weights.at(norm.bias), epsilon }
    }

    /// Packs the weights if they have changed.
    pub fn refresh(&mut self) {
        if !std::mem::take(&mut self.stale) {
            return;
        }
        let Self { weights, maps, folded, value_biases, bf16, .. } = self;
        let layout = weights.layout();
        let pack = |maps: &mut [Linear], map: Affine| {
            maps[map.weight].fill(matrix(weights, map), weights.at(map.bias), *bf16)
        };
        layout.projection.into_iter().chain([layout.head]).for_each(|map| pack(maps, map));
        for block in &layout.blocks {
            [block.up, block.down].into_iter().for_each(|map| pack(maps, map));
            let Some(folded) = folded else {
                [block.query, block.key, block.value, block.output]
                    .into_iter()
                    .for_each(|map| pack(maps, map));
                continue;
            };
            let mut pack_folded = |map: Affine, folded: &Folded| {
                maps[map.weight].fill(
                    folded.weight.view(),
                    folded.bias.as_slice().expect("an owned vector"),
                    *bf16,
                );
            };
            folded.query_key(weights, block);
            pack_folded(block.query, folded);
            folded.value_output(weights, block, &mut value_biases[block.value.bias]);
            pack_folded(block.output, folded);
        }
    }

    /// Turns the gradient of the packed maps into that of the weights.
    pub fn unfold(&mut self, gradient: &mut [f32]) {
        if let Some(folded) = &mut self.folded {
            self.weights
                .layout()
                .blocks
                .iter()
                .for_each(|block| folded.unfold(&self.weights, block, gradient));
        }
    }
}
