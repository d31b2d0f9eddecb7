//! The gradient of a weight matrix: a sum of outer products over tokens.
//!
//! This sum runs across lanes, so it is the one place that turns the inputs to have features in lanes.

use bytemuck::cast_slice;

use super::{
    bf16::{Bf16, Product, Single},
    linear::PANEL,
    rows::{Rows, buffers, by_size, groups},
    simd::{Isa, Vector, kernel},
};

/// Outputs taken at a time, so that their gradients stay in the second-level cache.
const OUTPUT_BLOCK: usize = 128;

buffers! {
    /// A map's inputs with features in lanes: `[group of vectors][token][vector]`.
    Turned {
        values: Rows<S>,
        tokens: usize,
        vectors: usize,
    }
}

kernel! {
    pub(super) fn turn(simd, x: &Rows<S>, turned: &mut Turned<S>) {
        let (tokens, vectors) = (x.count * S::LANES, x.width.div_ceil(S::LANES));
        (turned.tokens, turned.vectors) = (tokens, vectors);
        turned.values.reshape(1, tokens * vectors);
        let (source, target) = (x.all(), turned.values.all_mut());
        for group in groups(vectors, S::ROWS) {
            let size = group.len();
            for row in 0..x.count {
                for vector in group.clone() {
                    let to = group.start * tokens + row * S::LANES * size + vector - group.start;
                    simd.transpose(&source[row * x.stride + vector * S::LANES..], 1, &mut target[to..], size);
                }
            }
        }
    }
}

/// Where the sums for a group of input vectors begin: they are kept as `[group][output][vector]`.
fn group_start(first_vector: usize, outputs: usize) -> usize {
    first_vector * outputs.next_multiple_of(PANEL)
}

kernel! {
    /// `weight[o, i] += Σ dy[token, o] x[token, i]`.
    pub(super) fn accumulate(simd, dy: &Rows<S>, x: &Turned<S>, weight: &mut Rows<S>) {
        accumulate_with((simd, Single), dy, x, weight);
    }
}

/// [`accumulate`] for positions in bfloat16 pairs.
pub(super) fn accumulate_pairs<S: Isa>(
    simd: S,
    bf16: Bf16,
    dy: &Rows<S>,
    x: &Turned<S>,
    weight: &mut Rows<S>,
) {
    bf16.vectorize(
        // Moving `weight` makes the closure `FnOnce`, which is inlined where a reborrowing one is not.
        #[inline(always)]
        || accumulate_with((simd, bf16), dy, x, std::convert::identity(weight)),
    );
}

#[inline(always)]
fn accumulate_with<S: Isa>(arithmetic: (S, impl Product), dy: &Rows<S>, x: &Turned<S>, weight: &mut Rows<S>) {
    weight.reshape(1, group_start(x.vectors, dy.width));
    let padded = dy.width.next_multiple_of(PANEL);
    for first in (0..padded).step_by(OUTPUT_BLOCK) {
        let outputs = OUTPUT_BLOCK.min(padded - first);
        for group in groups(x.vectors, S::ROWS) {
            let size = group.len();
            let inputs = &x.values.all()[group.start * x.tokens..][..size * x.tokens];
            let sums =
                &mut weight.all_mut()[group_start(group.start, dy.width) + first * size..][..outputs * size];
            by_size!(rows size, accumulate_group::<S>(arithmetic, (&dy.all()[first..], dy.stride), inputs, sums));
        }
    }
}

kernel! {
    /// `bias[o] += dy[p, o]`, lane by lane.
    pub(super) fn accumulate_bias(simd, dy: &Rows<S>, bias: &mut Rows<S>) {
        bias.reshape(1, dy.width);
        let panels = bias.all_mut()[..dy.width.next_multiple_of(PANEL)].as_chunks_mut::<PANEL>().0;
        for (index, totals) in panels.iter_mut().enumerate() {
            let mut sums = *totals;
            for row in dy.all().chunks_exact(dy.stride) {
                for (sum, &slope) in sums.iter_mut().zip(&row[index * PANEL..][..PANEL]) {
                    *sum = simd.add(*sum, slope);
                }
            }
            *totals = sums;
        }
    }
}

#[inline(always)]
fn accumulate_group<S: Isa, const VECTORS: usize>(
    (simd, product): (S, impl Product),
    (dy, stride): (&[Vector<S>], usize),
    inputs: &[Vector<S>],
    totals: &mut [Vector<S>],
) {
    let (inputs, totals) = (inputs.as_chunks::<VECTORS>().0, totals.as_chunks_mut::<VECTORS>().0);
    for (index, totals) in totals.as_chunks_mut::<PANEL>().0.iter_mut().enumerate() {
        let mut sums = *totals;
        for (row, tokens) in inputs.chunks_exact(S::LANES).enumerate() {
            let slopes: &[f32] = cast_slice(&dy[row * stride + index * PANEL..][..PANEL]);
            for (lane, x) in tokens.iter().enumerate() {
                for output in 0..PANEL {
                    let slope = simd.splat(slopes[output * S::LANES + lane]);
                    for vector in 0..VECTORS {
                        sums[output][vector] = product.add(simd, slope, x[vector], sums[output][vector]);
                    }
                }
            }
        }
        *totals = sums;
    }
}

kernel! {
    /// Adds the sums of [`accumulate`] to a plain `[output, input]` matrix, and clears them.
    pub(super) fn drain_matrix(simd, sums: &mut Rows<S>, inputs: usize, matrix: &mut [f32]) {
        let outputs = matrix.len() / inputs;
        for group in groups(inputs.div_ceil(S::LANES), S::ROWS) {
            let columns = group.start * S::LANES..inputs.min(group.end * S::LANES);
            let source: &[f32] = cast_slice(&sums.all()[group_start(group.start, outputs)..]);
            for (row, sums) in matrix.chunks_exact_mut(inputs).zip(source.chunks_exact(group.len() * S::LANES)) {
                let (vectors, rest) = S::as_mut_simd_f32s(&mut row[columns.clone()]);
                for (total, &sum) in vectors.iter_mut().zip(S::as_simd_f32s(sums).0) {
                    *total = simd.add(*total, sum);
                }
                for (total, sum) in rest.iter_mut().zip(&sums[vectors.len() * S::LANES..]) {
                    *total += sum;
                }
            }
        }
        sums.zero();
    }
}

kernel! {
    /// Adds up the lanes of each of a row's vectors into `totals`, and clears them.
    pub(super) fn drain_lanes(simd, sums: &mut Rows<S>, totals: &mut [f32]) {
        for (total, &sum) in totals.iter_mut().zip(sums.row(0)) {
            *total += simd.reduce_sum_f32s(sum);
        }
        sums.zero();
    }
}
