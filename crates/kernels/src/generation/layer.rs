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
use model::{
    Attention, Block, CachedStep, FeedForward, FusedLayers, Linear, Nonlinearity, Norm, convert::to_vec,
};

type Matrix<S> = Arc<PackedMatrix<S>>;

struct HostNorm {
    gain: Vec<f32>,
    bias: Option<Vec<f32>>,
    epsilon: f32,
    is_centred: bool,
}

impl HostNorm {
    fn of(norm: Option<&Norm>) -> Result<Option<Self>> {
        let Some(norm) = norm else { return Ok(None) };
        let (gain, bias) = (to_vec(&norm.gain()?)?, norm.bias.as_deref().map(to_vec).transpose()?);
        Ok(Some(Self { gain, bias, epsilon: norm.epsilon as f32, is_centred: norm.is_centred }))
    }
}

/// Rows after any norm. A norm that is narrower than a row acts on each of the row's heads.
fn normed<S: Isa>(simd: S, norm: Option<&HostNorm>, mut rows: Vec<f32>) -> Vec<f32> {
    if let Some(norm) = norm {
        normalise(simd, norm, &mut rows);
    }
    rows
}

kernel! {
    fn normalise(simd, norm: &HostNorm, rows: &mut [f32]) {
        let width = norm.gain.len();
        let shares = vec![1.0 / width as f32; width];
        for row in rows.chunks_exact_mut(width) {
            if norm.is_centred {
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
    width: usize,
    attention_norm: Option<HostNorm>,
    /// Queries, keys and values.
    projections: [Matrix<S>; 3],
    query_norm: Option<HostNorm>,
    key_norm: Option<HostNorm>,
    heads: Heads,
    output: Matrix<S>,
    attention_output_norm: Option<HostNorm>,
    feed_forward_norm: Option<HostNorm>,
    gate: Option<Matrix<S>>,
    up: Matrix<S>,
    nonlinearity: Nonlinearity,
    down: Matrix<S>,
    feed_forward_output_norm: Option<HostNorm>,
}

impl<S: Isa> Layer<S> {
    pub fn new(block: &mut Block, pack: &dyn Fn(&mut Linear) -> Result<Matrix<S>>) -> Result<Self> {
        // Without `..`, so that a new setting cannot be left out. The rotation's tables come with each step.
        let Block { attention, attention_norm, feed_forward, feed_forward_norm } = block;
        let Attention {
            query,
            key,
            value,
            output,
            heads,
            head_width,
            scale,
            window,
            soft_cap,
            query_norm,
            key_norm,
            output_norm,
            causal: _,
            rotary: _,
            may_fuse: _,
        } = attention;
        let FeedForward { gate, up, down, nonlinearity, output_norm: last_norm } = feed_forward;
        Ok(Self {
            width: output.weight.size2()?.0 as usize,
            attention_norm: HostNorm::of(attention_norm.as_ref())?,
            projections: [pack(query)?, pack(key)?, pack(value)?],
            query_norm: HostNorm::of(query_norm.as_ref())?,
            key_norm: HostNorm::of(key_norm.as_ref())?,
            heads: Heads {
                count: *heads as usize,
                width: *head_width as usize,
                scale: *scale as f32,
                window: window.map_or(usize::MAX, |window| window as usize),
                soft_cap: soft_cap.map(|cap| cap as f32),
            },
            output: pack(output)?,
            attention_output_norm: HostNorm::of(output_norm.as_ref())?,
            feed_forward_norm: HostNorm::of(feed_forward_norm.as_ref())?,
            gate: gate.as_mut().map(pack).transpose()?,
            up: pack(up)?,
            nonlinearity: *nonlinearity,
            down: pack(down)?,
            feed_forward_output_norm: HostNorm::of(last_norm.as_ref())?,
        })
    }

    fn attention(&self, simd: S, stream: &[f32], step: &CachedStep<'_>) -> Result<Vec<f32>> {
        let input = normed(simd, self.attention_norm.as_ref(), stream.to_vec());
        let [queries, keys, values] = multiply(self.projections.each_ref().map(|matrix| &**matrix), &input)?;
        let projected = [
            normed(simd, self.query_norm.as_ref(), queries),
            normed(simd, self.key_norm.as_ref(), keys),
            values,
        ];
        let [added] = multiply([&*self.output], &self.heads.attend(simd, projected, step)?)?;
        Ok(normed(simd, self.attention_output_norm.as_ref(), added))
    }

    fn feed_forward(&self, simd: S, stream: &[f32]) -> Result<Vec<f32>> {
        let input = normed(simd, self.feed_forward_norm.as_ref(), stream.to_vec());
        let (mut neurons, gated) = match &self.gate {
            Some(gate) => multiply([&**gate, &*self.up], &input).map(|[gate, up]| (gate, up))?,
            None => multiply([&*self.up], &input).map(|[up]| (up, Vec::new()))?,
        };
        let count = neurons.len();
        neurons.resize(count.next_multiple_of(S::LANES), 0.0);
        activate_vectors(simd, self.nonlinearity, S::as_mut_simd_f32s(&mut neurons).0);
        neurons.iter_mut().zip(gated).for_each(|(neuron, value)| *neuron *= value);
        let [added] = multiply([&*self.down], &neurons[..count])?;
        Ok(normed(simd, self.feed_forward_output_norm.as_ref(), added))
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
            width as usize == layer.width && inputs == step.keys.size4()?.0,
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
