//! One pre-norm layer on the new tokens of a batch.

use std::{fmt, sync::Arc};

use tch::Tensor;

use super::{
    attention::{Heads, dot},
    matrix::PackedMatrix,
    product::multiply,
};
use crate::{
    activation::activate_vectors,
    host_row::HostRow,
    simd::{Isa, kernel},
};
use data::{Result, error::require};
use model::{Block, CachedStep, FusedLayers, Linear, Nonlinearity, Norm, convert::to_vec};

type Matrix<S> = Arc<PackedMatrix<S>>;

struct HostNorm {
    gain: Vec<f32>,
    /// A norm without a bias does not subtract the mean either.
    bias: Option<Vec<f32>>,
    epsilon: f32,
}

impl HostNorm {
    fn new(norm: &Norm) -> Result<Self> {
        let bias = norm.bias.as_deref().map(to_vec).transpose()?;
        Ok(Self { gain: to_vec(&norm.gain)?, bias, epsilon: norm.epsilon as f32 })
    }

    fn apply<S: Isa>(&self, simd: S, stream: &[f32]) -> Vec<f32> {
        let mut rows = stream.to_vec();
        normalise(simd, self, &mut rows);
        rows
    }
}

kernel! {
    fn normalise(simd, norm: &HostNorm, rows: &mut [f32]) {
        let width = norm.gain.len();
        let shares = vec![1.0 / width as f32; width];
        for row in rows.chunks_exact_mut(width) {
            if norm.bias.is_some() {
                let mean = dot(simd, row, &shares);
                for value in row.iter_mut() {
                    *value -= mean;
                }
            }
            let scale = (dot(simd, row, row) / width as f32 + norm.epsilon).sqrt().recip();
            for (value, gain) in row.iter_mut().zip(&norm.gain) {
                *value *= scale * gain;
            }
            if let Some(bias) = &norm.bias {
                add(row, bias);
            }
        }
    }
}

#[inline(always)]
fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

pub(super) struct Layer<S> {
    attention_norm: HostNorm,
    /// Queries, keys and values.
    projections: [Matrix<S>; 3],
    heads: Heads,
    output: Matrix<S>,
    feed_forward_norm: HostNorm,
    gate: Option<Matrix<S>>,
    up: Matrix<S>,
    nonlinearity: Nonlinearity,
    down: Matrix<S>,
}

impl<S: Isa> Layer<S> {
    pub fn new(block: &mut Block, pack: &dyn Fn(&mut Linear) -> Result<Matrix<S>>) -> Result<Self> {
        let Block { attention, attention_norm, feed_forward, feed_forward_norm } = block;
        Ok(Self {
            attention_norm: HostNorm::new(attention_norm)?,
            projections: [
                pack(&mut attention.query)?,
                pack(&mut attention.key)?,
                pack(&mut attention.value)?,
            ],
            heads: Heads::of(attention),
            output: pack(&mut attention.output)?,
            feed_forward_norm: HostNorm::new(feed_forward_norm)?,
            gate: feed_forward.gate.as_mut().map(pack).transpose()?,
            up: pack(&mut feed_forward.up)?,
            nonlinearity: feed_forward.nonlinearity,
            down: pack(&mut feed_forward.down)?,
        })
    }

    fn attention(&self, simd: S, stream: &[f32], step: &CachedStep<'_>) -> Result<Vec<f32>> {
        let projections = self.projections.each_ref().map(|matrix| &**matrix);
        let projected = multiply(projections, &self.attention_norm.apply(simd, stream))?;
        let [added] = multiply([&*self.output], &self.heads.attend(simd, projected, step)?)?;
        Ok(added)
    }

    fn feed_forward(&self, simd: S, stream: &[f32]) -> Result<Vec<f32>> {
        let input = self.feed_forward_norm.apply(simd, stream);
        let (mut neurons, gated) = match &self.gate {
            Some(gate) => multiply([&**gate, &*self.up], &input).map(|[gate, up]| (gate, up))?,
            None => multiply([&*self.up], &input).map(|[up]| (up, Vec::new()))?,
        };
        let count = neurons.len();
        neurons.resize(count.next_multiple_of(S::LANES), 0.0);
        activate_vectors(simd, self.nonlinearity, S::as_mut_simd_f32s(&mut neurons).0);
        neurons.iter_mut().zip(gated).for_each(|(neuron, value)| *neuron *= value);
        let [added] = multiply([&*self.down], &neurons[..count])?;
        Ok(added)
    }
}

pub(super) struct Layers<S> {
    pub simd: S,
    pub blocks: Vec<Layer<S>>,
    /// Whether the feed-forward block reads the layer's input.
    pub is_parallel: bool,
}

impl<S> fmt::Debug for Layers<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} fused blocks", self.blocks.len())
    }
}

impl<S: Isa> FusedLayers for Layers<S> {
    fn run(&self, block: usize, stream: &Tensor, step: &CachedStep<'_>) -> Result<Tensor> {
        let (layer, (inputs, positions, width)) = (&self.blocks[block], stream.size3()?);
        require!(
            width as usize == layer.attention_norm.gain.len() && inputs == step.keys.size4()?.0,
            "the fused layers were made for another model"
        );
        let entered = HostRow::over(stream.f_contiguous()?)?;
        let mut sum = layer.attention(self.simd, &entered, step)?;
        add(&mut sum, &entered);
        let added = layer.feed_forward(self.simd, if self.is_parallel { &entered } else { &sum })?;
        add(&mut sum, &added);
        Ok(Tensor::f_from_slice(&sum)?.f_view([inputs, positions, width])?)
    }
}
