//! A model as the kernels read it: one vector of weights, the place of each part in it, and the switches.

use std::ops::Range;

use ndarray::ArrayView2;

use crate::host_row::HostRow;
use model::{
    Activation, Affine, BlockLayout, Dropout, ModelConfig, Nonlinearity, Parameter, Weights, Wiring,
};

/// The sizes of multi-head attention.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Heads {
    pub count: usize,
    pub width: usize,
    /// The query heads that share one key head and one value head.
    pub group: usize,
}

/// What all layers have in common.
#[derive(PartialEq)]
pub(super) struct LayerSettings {
    pub heads: Heads,
    /// The factor on each product of a query and a key.
    pub scale: f32,
    pub causal: bool,
    pub wiring: Wiring,
    pub nonlinearity: Nonlinearity,
    pub norm_epsilon: f32,
    /// True for LayerNorm, and false for RMSNorm.
    pub centred_norm: bool,
}

/// Parts are indices into `parameters`. A tied head has the token table's index, and a missing bias is a frozen
/// vector of zeros.
pub(super) struct Network {
    /// The trained weights, and after them the frozen ones.
    pub values: HostRow,
    /// How many of the values are trained.
    pub trained: usize,
    pub parameters: Vec<Parameter>,
    pub tokens: usize,
    pub positions: Option<usize>,
    pub embedding_norm: Option<Affine>,
    pub projection: Option<Affine>,
    pub blocks: Vec<BlockLayout>,
    /// Each block's gate, if the feed-forward blocks are gated.
    pub gates: Vec<Affine>,
    pub final_norm: Option<Affine>,
    pub head: Affine,
    /// The block that each layer runs.
    pub block_of: Vec<usize>,
    pub layer: LayerSettings,
    pub injection: bool,
    /// The frequencies of rotary positions; empty without them.
    pub rotary: Vec<f32>,
    pub dropout: Dropout,
    /// Set for an encoder, whose training steps may run deeper than `block_of` goes.
    pub encoder: Option<ModelConfig>,
}

impl Network {
    pub fn of_encoder(weights: &Weights) -> Self {
        let (layout, config) = (weights.layout().clone(), &weights.shape().model);
        Self {
            values: HostRow::of(weights.values()),
            trained: weights.values().len(),
            parameters: layout.parameters,
            tokens: layout.tokens,
            positions: layout.positions,
            embedding_norm: Some(layout.embedding_norm),
            projection: layout.projection,
            blocks: layout.blocks,
            gates: Vec::new(),
            final_norm: layout.final_norm,
            head: layout.head,
            block_of: (0..config.layers).map(|layer| config.block_of(layer)).collect(),
            layer: LayerSettings {
                heads: Heads { count: config.heads, width: config.head_width(), group: 1 },
                scale: (config.head_width() as f32).sqrt().recip(),
                causal: config.causal,
                wiring: if config.pre_norm { Wiring::PreNorm } else { Wiring::PostNorm },
                nonlinearity: match config.activation {
                    Activation::Gelu => Nonlinearity::Gelu,
                    Activation::GeluNew => Nonlinearity::GeluTanh,
                },
                norm_epsilon: config.norm_eps as f32,
                centred_norm: true,
            },
            injection: config.injection,
            rotary: Vec::new(),
            dropout: Dropout::from(config),
            encoder: Some(config.clone()),
        }
    }

    /// The block that a layer runs, and its gate. Layers count from 0.
    pub fn block(&self, layer: usize) -> (&BlockLayout, Option<Affine>) {
        let index =
            self.encoder.as_ref().map_or_else(|| self.block_of[layer], |config| config.block_of(layer));
        (&self.blocks[index], self.gates.get(index).copied())
    }

    #[inline]
    pub fn range(&self, parameter: usize) -> Range<usize> {
        self.parameters[parameter].range.clone()
    }

    pub fn at(&self, parameter: usize) -> &[f32] {
        &self.values[self.range(parameter)]
    }

    #[inline]
    pub fn is_trained(&self, parameter: usize) -> bool {
        self.range(parameter).start < self.trained
    }

    /// The rows and columns of a matrix or a table.
    #[inline]
    pub fn size(&self, parameter: usize) -> (usize, usize) {
        (self.parameters[parameter].shape[0], self.parameters[parameter].shape[1])
    }

    /// A map's weight, `[output, input]`.
    pub fn matrix(&self, map: Affine) -> ArrayView2<'_, f32> {
        ArrayView2::from_shape(self.size(map.weight), self.at(map.weight))
            .expect("the layout gives the shape")
    }
}
