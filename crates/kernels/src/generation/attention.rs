//! Attention of new tokens to a key-value cache.
//!
//! Shapes: B inputs, N new positions, H heads, G heads in the cache, C its capacity, E head width.

use std::ops::Range;

use crate::{
    activation::exp,
    dispatch::on_torch_threads,
    host_row::HostRow,
    simd::{Isa, kernel},
};
use cpu::Columns;
pub(super) use cpu::simd::dot;
use data::Result;
use model::CachedStep;

/// Waking a thread is worth it for this many pairs of a query and a key.
const LEAST_SHARE: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub count: usize,
    pub width: usize,
    pub scale: f32,
    /// The most keys that a query sees, its own included.
    pub window: usize,
    pub soft_cap: Option<f32>,
}

/// What the heads read.
struct Sources<'a> {
    heads: Heads,
    /// `[B, N, H, E]`.
    queries: &'a [f32],
    /// These two are `[B, G, C, E]`.
    keys: &'a [f32],
    values: &'a [f32],
    /// `[B, C]`, or empty.
    is_padding: &'a [bool],
    stored_heads: usize,
    capacity: usize,
    /// The cache's columns that hold the new tokens.
    new: Range<usize>,
}

impl Heads {
    /// Adds the new keys and values to the cache, and returns the heads' outputs, `[B, N, H, E]`.
    pub fn attend<S: Isa>(
        self,
        simd: S,
        projected: [Vec<f32>; 3],
        step: &CachedStep<'_>,
    ) -> Result<Vec<f32>> {
        let [mut queries, mut keys, values] = projected;
        let (inputs, stored_heads, capacity, _) = step.keys.size4()?;
        let [inputs, stored_heads, capacity] = [inputs, stored_heads, capacity].map(|size| size as usize);
        let rows = queries.len() / (self.count * self.width);
        let new = step.columns..step.columns + rows / inputs;
        if let Some(rotation) = step.rotation {
            let tables = [
                HostRow::over(rotation.cosines.f_contiguous()?)?,
                HostRow::over(rotation.sines.f_contiguous()?)?,
            ];
            for turned in [&mut queries, &mut keys] {
                rotate(simd, &tables, rows, self.width, turned);
            }
        }
        let mut cached =
            [HostRow::over(step.keys.shallow_clone())?, HostRow::over(step.values.shallow_clone())?];
        for (cached, own) in cached.iter_mut().zip([keys, values]) {
            let own_heads = own.len() / (rows * self.width);
            for (index, head) in cached.chunks_exact_mut(capacity * self.width).enumerate() {
                let (input, own_head) =
                    (index / stored_heads, index % stored_heads * own_heads / stored_heads);
                for (row, column) in (input * new.len()..).zip(new.clone()) {
                    let source = &own[(row * own_heads + own_head) * self.width..][..self.width];
                    head[column * self.width..][..self.width].copy_from_slice(source);
                }
            }
        }
        let least = LEAST_SHARE.div_ceil(new.len() * new.end);
        let [keys, values] = &cached;
        let sources = Sources {
            heads: self,
            queries: &queries,
            keys,
            values,
            is_padding: step.is_padding,
            stored_heads,
            capacity,
            new,
        };
        let mut outputs = vec![0.0; queries.len()];
        let columns = Columns::of(&mut outputs, self.count * self.width);
        on_torch_threads(inputs * self.count, least, &|heads| attend_with(simd, &sources, heads, &columns))?;
        Ok(outputs)
    }
}

kernel! {
    /// The tables have a row for each token, as in [`model::Rotation`].
    fn rotate(_simd, tables: &[HostRow; 2], rows: usize, head_width: usize, turned: &mut [f32]) {
        let (count, width) = (tables[0].len() / rows, turned.len() / rows);
        for (index, row) in turned.chunks_exact_mut(width).enumerate() {
            let (cosines, sines) = (&tables[0][index * count..], &tables[1][index * count + count / 2..]);
            for head in row.chunks_exact_mut(head_width) {
                let (firsts, seconds) = head[..count].split_at_mut(count / 2);
                for ((first, second), (cosine, sine)) in firsts.iter_mut().zip(seconds).zip(cosines.iter().zip(sines)) {
                    (*first, *second) = (*first * cosine - *second * sine, *second * cosine + *first * sine);
                }
            }
        }
    }
}

kernel! {
    /// `tasks` number the heads of all inputs, `[B, H]`.
    fn attend_with(simd, sources: &Sources<'_>, tasks: Range<usize>, outputs: &Columns<'_>) {
        let Sources { heads, stored_heads, capacity, ref new, .. } = *sources;
        let (mut weights, mut mixed) = (Vec::new(), vec![0.0; heads.width]);
        for task in tasks {
            let (input, head) = (task / heads.count, task % heads.count);
            let stored = (input * stored_heads + head * stored_heads / heads.count) * capacity * heads.width;
            let is_padding = sources.is_padding.get(input * capacity..).unwrap_or_default();
            for (row, column) in (input * new.len()..).zip(new.clone()) {
                let query = &sources.queries[(row * heads.count + head) * heads.width..][..heads.width];
                // Starting at the first real token keeps the order of the sums whatever the padding.
                let first = is_padding.iter().take(column).take_while(|&&is_padding| is_padding).count();
                let first = first.max((column + 1).saturating_sub(heads.window));
                let seen = stored + first * heads.width..stored + (column + 1) * heads.width;
                weights.clear();
                for (key, other) in sources.keys[seen.clone()].chunks_exact(heads.width).zip(first..) {
                    let is_masked = other < column && is_padding.get(other) == Some(&true);
                    weights.push(if is_masked { f32::NEG_INFINITY } else { dot(simd, query, key) * heads.scale });
                }
                if let Some(cap) = heads.soft_cap {
                    for score in weights.iter_mut().filter(|score| **score > f32::NEG_INFINITY) {
                        *score = cap * (*score / cap).tanh();
                    }
                }
                softmax(simd, &mut weights);
                mix(simd, &weights, &sources.values[seen], &mut mixed);
                // SAFETY: each head of each input is the task of only one thread.
                #[allow(unsafe_code)]
                unsafe {
                    outputs.write(row, head * heads.width, &mixed);
                }
            }
        }
    }
}

/// It pads the scores to whole vectors, with weights of 0.
#[inline(always)]
fn softmax<S: Isa>(simd: S, scores: &mut Vec<f32>) {
    scores.resize(scores.len().next_multiple_of(S::LANES), f32::NEG_INFINITY);
    let scores = S::as_mut_simd_f32s(scores).0;
    let (mut largest, mut total) = (simd.splat(f32::NEG_INFINITY), simd.splat(0.0));
    for &score in scores.iter() {
        largest = simd.max_f32s(largest, score);
    }
    let largest = simd.splat(simd.reduce_max_f32s(largest));
    for score in scores.iter_mut() {
        *score = exp(simd, simd.sub(*score, largest));
        total = simd.add(total, *score);
    }
    let factor = simd.splat(simd.reduce_sum_f32s(total).recip());
    for score in scores {
        *score = simd.mul(*score, factor);
    }
}

/// The weighted sum of the rows of `values`. Four vectors of it at a time stay in registers.
#[inline(always)]
fn mix<S: Isa>(simd: S, weights: &[f32], values: &[f32], mixed: &mut [f32]) {
    let width = mixed.len();
    let whole = width - width % (4 * S::LANES);
    for (index, kept) in
        S::as_mut_simd_f32s(&mut mixed[..whole]).0.as_chunks_mut::<4>().0.iter_mut().enumerate()
    {
        let mut sums = [simd.splat(0.0); 4];
        for (row, &weight) in values.chunks_exact(width).zip(weights) {
            for (sum, &value) in sums.iter_mut().zip(&S::as_simd_f32s(row).0.as_chunks::<4>().0[index]) {
                *sum = simd.fma(simd.splat(weight), value, *sum);
            }
        }
        *kept = sums;
    }
    if whole < width {
        mixed[whole..].fill(0.0);
        for (row, &weight) in values.chunks_exact(width).zip(weights) {
            for (sum, value) in mixed[whole..].iter_mut().zip(&row[whole..]) {
                *sum += weight * value;
            }
        }
    }
}
