//! The weights, and the packed copies of them that the kernels read.

use super::{
    bf16::Bf16,
    fold::{self, Folded},
    linear::{Linear, Map},
    network::Network,
    norm::Norm,
    rotary::Angles,
};
use model::{Affine, BlockLayout};

pub(super) struct Prepared {
    network: Network,
    /// By the index of each map's weight in the layout.
    maps: Vec<Linear>,
    /// Scratch space, present if attention is folded.
    folded: Option<Folded>,
    /// With folding, each block's `O v`, by the index of its value map's bias.
    value_biases: Vec<Vec<f32>>,
    pub angles: Angles,
    /// Set if the steps' products are in bfloat16.
    pub bf16: Option<Bf16>,
    /// Whether a step is being taken; evaluation is in f32.
    pub is_training: bool,
    stale: bool,
}

impl Prepared {
    pub fn new(network: Network, bf16: Option<Bf16>) -> Self {
        let folded = network.encoder.as_ref().filter(|config| fold::folds_attention(config));
        Self {
            maps: network.parameters.iter().map(|_| Linear::default()).collect(),
            folded: folded.map(|config| Folded::new(config.width)),
            value_biases: vec![Vec::new(); network.parameters.len()],
            angles: Angles::default(),
            network,
            bf16,
            is_training: false,
            stale: true,
        }
    }

    #[inline]
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The trained weights.
    pub fn values_mut(&mut self) -> &mut [f32] {
        self.stale = true;
        &mut self.network.values[..self.network.trained]
    }

    /// Prepares rotary positions for inputs of up to this length.
    pub fn cover_positions(&mut self, positions: usize) {
        self.angles.extend(&self.network.rotary, positions);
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
        let network = &self.network;
        Norm {
            gain: network.at(norm.weight),
            bias: network.at(norm.bias),
            epsilon: network.layer.norm_epsilon,
            centred: network.layer.centred_norm,
        }
    }

    /// Packs the weights if they have changed.
    pub fn refresh(&mut self) {
        if !std::mem::take(&mut self.stale) {
            return;
        }
        let Self { network, maps, folded, value_biases, bf16, .. } = self;
        let pack = |maps: &mut [Linear], map: Affine| {
            maps[map.weight].fill(network.matrix(map), network.at(map.bias), *bf16)
        };
        network
            .projection
            .iter()
            .chain(&network.gates)
            .chain([&network.head])
            .for_each(|&map| pack(maps, map));
        for block in &network.blocks {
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
            folded.query_key(network, block);
            pack_folded(block.query, folded);
            folded.value_output(network, block, &mut value_biases[block.value.bias]);
            pack_folded(block.output, folded);
        }
    }

    /// Turns the gradient of the packed maps into that of the weights.
    pub fn unfold(&mut self, gradient: &mut [f32]) {
        if let Some(folded) = &mut self.folded {
            self.network.blocks.iter().for_each(|block| folded.unfold(&self.network, block, gradient));
        }
    }
}
