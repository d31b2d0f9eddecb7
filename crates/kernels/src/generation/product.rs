//! The product of a few rows with packed matrices.

use std::ops::Range;

use super::matrix::{PackedMatrix, STREAMS};
use crate::{
    dispatch::on_torch_threads,
    simd::{Isa, Vector},
};
use cpu::{Columns, simd::prefetch};
use data::Result;

/// The rows that stay in cache while the whole matrix passes by.
const BLOCK_ROWS: usize = 64;
/// All rows use this much of each stream before any goes on, so that memory is read at an even pace.
const CHUNK_BYTES: usize = 512;
/// Waking a thread is worth it for this many multiplications.
const LEAST_SHARE: usize = 1 << 14;

/// The rows of `x` times each matrix, with its bias. The matrices have the same number of inputs.
pub(super) fn multiply<S: Isa, const N: usize>(
    matrices: [&PackedMatrix<S>; N],
    x: &[f32],
) -> Result<[Vec<f32>; N]> {
    let mut products = matrices.map(|matrix| vec![0.0; x.len() / matrix.inputs * matrix.outputs]);
    let targets = matrices.into_iter().zip(&mut products);
    multiply_into(
        &Vec::from_iter(targets.map(|(matrix, product)| (matrix, Columns::of(product, matrix.outputs)))),
        x,
    )?;
    Ok(products)
}

pub(super) fn multiply_into<S: Isa>(targets: &[(&PackedMatrix<S>, Columns<'_>)], x: &[f32]) -> Result<()> {
    match x.len() / targets[0].0.inputs {
        1 => in_tiles::<S, 1>(targets, x),
        2 => in_tiles::<S, 2>(targets, x),
        5.. if S::LANES == 16 => in_tiles::<S, 8>(targets, x),
        _ => in_tiles::<S, 4>(targets, x),
    }
}

/// A tile has `ROWS` rows, whose sums fit the registers.
fn in_tiles<S: Isa, const ROWS: usize>(targets: &[(&PackedMatrix<S>, Columns<'_>)], x: &[f32]) -> Result<()> {
    let (inputs, run) = (targets[0].0.inputs, targets[0].0.run());
    let mut tiles = vec![[[0.0; ROWS]; STREAMS]; (x.len() / inputs).div_ceil(ROWS) * run];
    for (row, values) in x.chunks_exact(inputs).enumerate() {
        let tile = &mut tiles[row / ROWS * run..][..run];
        for (stream, values) in values.chunks(run).enumerate() {
            for (step, &value) in tile.iter_mut().zip(values) {
                step[stream][row % ROWS] = value;
            }
        }
    }
    // The threads share out the panels of all matrices as one list.
    let count = targets.iter().map(|(matrix, _)| matrix.panels()).sum();
    on_torch_threads(count, LEAST_SHARE.div_ceil(x.len() * PackedMatrix::<S>::PANEL), &|mut share| {
        for (matrix, output) in targets {
            let arguments = (share.start..share.end.min(matrix.panels()), &tiles[..]);
            matrix.simd.vectorize(
                #[inline(always)]
                move || match ({ arguments }, matrix.is_half) {
                    ((panels, tiles), true) => matrix.fill::<ROWS, 1>(panels, tiles, output),
                    ((panels, tiles), false) => matrix.fill::<ROWS, 2>(panels, tiles, output),
                },
            );
            share = share.start.saturating_sub(matrix.panels())..share.end.saturating_sub(matrix.panels());
        }
    })
}

impl<S: Isa> PackedMatrix<S> {
    /// The outputs of some panels, for every row. A panel's weights for one input are `VECTORS` vectors.
    #[inline(always)]
    fn fill<const ROWS: usize, const VECTORS: usize>(
        &self,
        panels: Range<usize>,
        tiles: &[[[f32; ROWS]; STREAMS]],
        output: &Columns<'_>,
    ) {
        let (simd, run) = (self.simd, self.run());
        let (stored, bias): (&[Vector<S>], &[Vector<S>]) =
            (bytemuck::cast_slice(&self.streams), bytemuck::cast_slice(&self.bias));
        let stream_length = stored.len() / STREAMS;
        let (mut all_sums, chunk) =
            ([[simd.splat(0.0); 2]; BLOCK_ROWS], CHUNK_BYTES / size_of::<[Vector<S>; VECTORS]>());
        for (block, tiles) in tiles.chunks(BLOCK_ROWS / ROWS * run).enumerate() {
            let sums = &mut all_sums[..tiles.len() / run * ROWS];
            for panel in panels.clone() {
                sums.fill([bias[2 * panel], bias[2 * panel + 1]]);
                for first in (0..run).step_by(chunk) {
                    let (stored, end) = (&stored[(panel * run + first) * VECTORS..], run.min(first + chunk));
                    for (steps, sums) in tiles.chunks_exact(run).zip(sums.as_chunks_mut().0) {
                        add_products::<S, ROWS, VECTORS>(
                            simd,
                            stored,
                            stream_length,
                            &steps[first..end],
                            sums,
                        );
                    }
                }
                for (row, values) in (block * BLOCK_ROWS..).zip(&*sums) {
                    // SAFETY: each panel is in the range of only one thread.
                    #[allow(unsafe_code)]
                    unsafe {
                        output.write(row, panel * Self::PANEL, bytemuck::cast_slice(values));
                    }
                }
            }
        }
    }
}

/// Adds some inputs' products to a tile's sums. `stored` begins at the first stream's weights for those inputs.
#[inline(always)]
fn add_products<S: Isa, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    stored: &[Vector<S>],
    stream_length: usize,
    steps: &[[[f32; ROWS]; STREAMS]],
    kept_sums: &mut [[Vector<S>; 2]; ROWS],
) {
    assert!((STREAMS - 1) * stream_length + steps.len() * VECTORS <= stored.len());
    let mut sums = *kept_sums;
    for (index, step) in steps.iter().enumerate() {
        for (stream, values) in step.iter().enumerate() {
            let first = stream * stream_length + index * VECTORS;
            // SAFETY: by the assertion above. With a check here, the sums would not stay in registers.
            #[allow(unsafe_code)]
            let stored = unsafe { stored.get_unchecked(first..first + VECTORS) };
            // With so few rows, the processor's own prefetching is faster.
            if ROWS > 2 {
                for vector in stored {
                    prefetch::<1>(std::ptr::from_ref(vector).wrapping_byte_add(CHUNK_BYTES));
                }
            }
            let weights =
                if VECTORS == 1 { widen(simd, stored[0]) } else { [stored[0], stored[VECTORS - 1]] };
            for (sums, &value) in sums.iter_mut().zip(values) {
                let value = simd.splat(value);
                *sums = [simd.fma(value, weights[0], sums[0]), simd.fma(value, weights[1], sums[1])];
            }
        }
    }
    *kept_sums = sums;
}

/// The low and the high bfloat16 of each lane, as f32.
#[inline(always)]
fn widen<S: Isa>(simd: S, pairs: Vector<S>) -> [Vector<S>; 2] {
    let bits = simd.transmute_u32s_f32s(pairs);
    let low = simd.wrapping_dyn_shl_u32s(bits, simd.splat_u32s(16));
    let high = simd.and_u32s(bits, simd.splat_u32s(0xffff_0000));
    [simd.transmute_f32s_u32s(low), simd.transmute_f32s_u32s(high)]
}
