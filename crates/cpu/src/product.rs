//! The product of many rows with a matrix.
//!
//! Each thread packs one block of the matrix at a time, which stays in its second-level cache while all rows pass by.
//! Meanwhile it fetches the next block from main memory.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use tch::{Kind, Tensor};

use super::{
    Activation, Columns, InstructionSet,
    bf16::{Bf16, Product, Single},
    host::{are_plain_floats, filled, memory},
    on_instructions, on_torch_threads,
    panels::{Block, Lines, Weights},
    simd::{Isa, Vector, kernel},
    tile::{Ahead, LINE, TILE_ROWS, tile, tile_vectors},
};
use data::Result;

/// A block takes at most 590 kB on AVX-512, and 295 kB on AVX2, whose processors have smaller caches.
const fn block_panels<S: Isa>() -> usize {
    if S::LANES == 16 { 3 } else { 6 }
}
/// A tile's rows at this many inputs fit the first-level cache.
const BLOCK_INPUTS: usize = 768;
/// Threads share out the rows as well as the panels, if each still gets this many rows.
const LEAST_SHARED_ROWS: usize = 96;

/// A matrix, and what follows the product with it.
#[derive(Clone, Copy)]
pub struct LinearMap<'a> {
    /// `[out, in]`, in f32, bfloat16 or f16.
    pub weight: &'a Tensor,
    pub bias: Option<&'a Tensor>,
    pub activation: Option<Activation>,
    /// Whether the input is rounded to meet a bfloat16 matrix, which needs AVX-512's bf16 instructions. Otherwise the
    /// matrix is widened to meet the input.
    pub rounds_input: bool,
}

impl LinearMap<'_> {
    /// From `[…, in]` to `[…, out]`, both in f32.
    pub fn apply(&self, instructions: InstructionSet, x: &Tensor) -> Result<Option<Tensor>> {
        on_instructions!(instructions, simd => self.apply_on(simd, x))
    }

    fn apply_on<S: Isa>(&self, simd: S, x: &Tensor) -> Result<Option<Tensor>> {
        if !are_plain_floats([x].into_iter().chain(self.bias))? {
            return Ok(None);
        }
        let (Some(weights), mut shape) = (Weights::of(self.weight)?, x.size()) else { return Ok(None) };
        if shape.pop() != Some(weights.inputs as i64)
            || self.bias.is_some_and(|bias| bias.size() != [weights.outputs as i64])
        {
            return Ok(None);
        }
        shape.push(weights.outputs as i64);
        let (x, weights, bf16) = if self.rounds_input {
            let bf16 = Bf16::detect().filter(|_| S::LANES == 16);
            let Some(pairs) = bf16.and(weights.in_pairs()) else { return Ok(None) };
            (
                x.f_reshape([-1])?.f_to_kind(Kind::BFloat16)?.f_contiguous()?.f_view_dtype(Kind::Float)?,
                pairs,
                bf16,
            )
        } else {
            (x.f_contiguous()?, weights, None)
        };
        let bias = self.bias.map(Tensor::f_contiguous).transpose()?;
        let (x, bias, weights, activation) =
            (memory(&x), bias.as_ref().map(memory), &weights, self.activation);
        let (rows, panels) =
            (x.len() / weights.inputs, weights.outputs.div_ceil(tile_vectors::<S>() * S::LANES));
        let groups = row_groups(rows, panels, tch::get_num_threads() as usize);
        let group_rows = rows.div_ceil(groups).next_multiple_of(TILE_ROWS);
        let results = filled(&shape, weights.outputs, |output| {
            let work = Work { x, weights, bf16, bias, activation, output };
            on_torch_threads(groups * panels, 1, &|share| {
                for group in share.start / panels..share.end.div_ceil(panels) {
                    let own =
                        share.start.saturating_sub(group * panels)..panels.min(share.end - group * panels);
                    work.fill(simd, group * group_rows..rows.min((group + 1) * group_rows), own);
                }
            })
        })?;
        Ok(Some(results))
    }
}

/// The fewest groups of rows with which no thread gets a tenth more than its share.
fn row_groups(rows: usize, panels: usize, threads: usize) -> usize {
    let most = (rows / LEAST_SHARED_ROWS).max(1);
    (1..most)
        .find(|groups| 10 * (groups * panels).next_multiple_of(threads) <= 11 * groups * panels)
        .unwrap_or(most)
}

struct Work<'a> {
    x: &'a [f32],
    weights: &'a Weights<'a>,
    /// If set, `x` and `weights` hold pairs.
    bf16: Option<Bf16>,
    bias: Option<&'a [f32]>,
    activation: Option<Activation>,
    output: &'a Columns<'a>,
}

/// Some rows' sums with one packed block.
struct Step<'a, S: Isa> {
    rows: Range<usize>,
    block: Block,
    packed: &'a [Vector<S>],
    next: Lines,
}

impl Work<'_> {
    /// Computes some rows' outputs in some panels. No other thread may have these places.
    fn fill<S: Isa>(&self, simd: S, rows: Range<usize>, panels: Range<usize>) {
        let (weights, vectors) = (self.weights, tile_vectors::<S>());
        let (panel, all_inputs) = (vectors * S::LANES, weights.inputs);
        // Each input of a transposed matrix lies on a page of its own, so its large blocks are shallower.
        let most_inputs =
            if weights.is_transposed && S::LANES == 16 { BLOCK_INPUTS / 2 } else { BLOCK_INPUTS };
        let depth = all_inputs.div_ceil(all_inputs.div_ceil(most_inputs)).next_multiple_of(LINE);
        let outputs = panels.start * panel..weights.outputs.min(panels.end * panel);
        // Shallow blocks are wider, so that each row's results are written in long runs.
        let width = panels.len().min(block_panels::<S>() * (BLOCK_INPUTS / depth)) * panel;
        let pieces =
            |all: Range<usize>, size| all.clone().step_by(size).map(move |at| at..all.end.min(at + size));
        let mut blocks = pieces(outputs, width)
            .flat_map(|outputs| {
                pieces(0..all_inputs, depth).map(move |inputs| Block { outputs: outputs.clone(), inputs })
            })
            .peekable();
        let mut buffer = vec![0f32; width * depth + LINE];
        let unaligned = buffer.as_ptr().align_offset(size_of::<[f32; LINE]>()) % LINE;
        let packed: &mut [Vector<S>] = cast_slice_mut(&mut buffer[unaligned..][..width * depth]);
        while let Some(block) = blocks.next().filter(|_| !rows.is_empty()) {
            weights.pack(simd, &block, vectors, packed);
            let next = blocks.peek().map_or(Lines::NONE, |next| weights.lines(next));
            let step = Step { rows: rows.clone(), block, packed, next };
            match self.bf16 {
                Some(bf16) if const { S::LANES == 16 } => bf16.vectorize(
                    #[inline(always)]
                    move || self.multiply::<S, 4>((simd, bf16), std::convert::identity(step)),
                ),
                _ => multiply(simd, self, step),
            }
        }
    }

    #[inline(always)]
    fn multiply<S: Isa, const VECTORS: usize>(
        &self,
        arithmetic: (S, impl Product),
        Step { rows, block, packed, mut next }: Step<'_, S>,
    ) {
        let (width, depth, inputs) = (VECTORS * S::LANES, block.inputs.len(), self.weights.inputs);
        let panels = packed.as_chunks::<VECTORS>().0.chunks_exact(depth.next_multiple_of(S::LANES));
        let panels = panels.zip(block.outputs.clone().step_by(width));
        // The next block is fetched as late as it can be, or the rows would push it out of the cache again.
        let fetches_per_row = (panels.len() * (depth / LINE)).div_ceil(TILE_ROWS).max(1);
        let rate = next.left.div_ceil(fetches_per_row * rows.len()).clamp(2, LINE);
        let fetches_from = rows.end.saturating_sub(next.left / (rate * fetches_per_row) + 2 * TILE_ROWS);
        for first in rows.clone().step_by(TILE_ROWS) {
            // The last row stands in for any that a tile lacks.
            let mut x = [&[][..]; TILE_ROWS];
            for (row, x) in (first..).zip(&mut x) {
                *x = &self.x[row.min(rows.end - 1) * inputs..][block.inputs.clone()];
            }
            let rate = if first >= fetches_from { rate } else { 0 };
            for (panel, column) in panels.clone() {
                let mut ahead = Ahead {
                    results: (self.places(first, column, 0).as_ptr(), self.weights.outputs),
                    block: next,
                    rate,
                };
                let sums = tile(arithmetic, x, &panel[..depth], &mut ahead);
                next = ahead.block;
                for (row, sums) in (first..rows.end).zip(&sums) {
                    self.store(arithmetic.0, sums, [row, column], &block.inputs);
                }
            }
        }
    }

    #[inline(always)]
    #[allow(unsafe_code, clippy::mut_from_ref)]
    fn places(&self, row: usize, column: usize, count: usize) -> &mut [f32] {
        // SAFETY: each panel of each row is in the share of only one thread, which holds one such slice at a time.
        unsafe { self.output.part(row, column, count) }
    }

    /// Adds one row's sums over some inputs to the bias or to the sums before them.
    #[inline(always)]
    fn store<S: Isa, const VECTORS: usize>(
        &self,
        simd: S,
        sums: &[Vector<S>; VECTORS],
        [row, column]: [usize; 2],
        inputs: &Range<usize>,
    ) {
        let (places, mut totals) = (self.places(row, column, VECTORS * S::LANES), [simd.splat(0.0); VECTORS]);
        match self.bias {
            _ if inputs.start > 0 => copy(places, cast_slice_mut(&mut totals)),
            Some(bias) => copy(&bias[column..][..places.len()], cast_slice_mut(&mut totals)),
            None => {}
        }
        for (total, &sum) in totals.iter_mut().zip(sums) {
            *total = simd.add(*total, sum);
        }
        if let Some(activation) = self.activation.filter(|_| inputs.end == self.weights.inputs) {
            activation.apply(simd, &mut totals);
        }
        copy(cast_slice(&totals), places);
    }
}

kernel! {
    fn multiply(simd, work: &Work<'_>, step: Step<'_, S>) {
        if const { tile_vectors::<S>() == 4 } {
            work.multiply::<S, 4>((simd, Single), step);
        } else {
            work.multiply::<S, 2>((simd, Single), step);
        }
    }
}

/// As many values as both sides have. Equal lengths, which are known when this is compiled, need no library call.
#[inline(always)]
fn copy(from: &[f32], to: &mut [f32]) {
    if from.len() == to.len() {
        return to.copy_from_slice(from);
    }
    for (to, from) in to.iter_mut().zip(from) {
        *to = *from;
    }
}
