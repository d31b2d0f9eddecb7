//! Softmaxes: of attention's short rows in place, and of rows over a vocabulary with no copy at all.
//!
//! A weight under e^-30 of its row's largest counts as 0.

use std::ops::Range;

use tch::{Kind, Tensor};

use super::{
    Columns, InstructionSet,
    gates::exp,
    host::{are_plain_floats, filled, memory},
    on_instructions, on_torch_threads,
    simd::{Isa, MAX_LANES, Vector, kernel},
};
use data::Result;

/// Waking a thread is worth it for this many values.
const LEAST_SHARE: usize = 1 << 13;
/// A row is searched and summed in pieces, so that the largest term does not round the many small ones away.
const PIECE: usize = 1024;
/// An f32 holds every index up to this.
const MOST_CLASSES: i64 = 1 << 24;

/// For each row of `[row, class]`: the logarithm of the sum of the exponentials, in f64; and the first largest class.
pub fn log_sum_exp_and_argmax(instructions: InstructionSet, logits: &Tensor) -> Result<Option<[Tensor; 2]>> {
    let (rows, classes) = logits.size2()?;
    if classes > MOST_CLASSES || !are_plain_floats([logits])? {
        return Ok(None);
    }
    let logits = logits.f_contiguous()?;
    let (values, width): (&[f32], _) = (memory(&logits), classes as usize);
    let summaries = filled(&[rows, 3], 3, |output| {
        on_torch_threads(
            rows as usize,
            LEAST_SHARE.div_ceil(width),
            &|rows| on_instructions!(instructions, simd => summarise(simd, values, width, rows, output)),
        )
    })?;
    let column = |index, kind| summaries.f_select(1, index)?.f_to_kind(kind);
    Ok(Some([column(0, Kind::Double)?.f_add(&column(1, Kind::Double)?.f_log()?)?, column(2, Kind::Int64)?]))
}

/// The KL divergence from the softmax of each row of `from`, `[row, class]`, to that of each row of `to`,
/// `[copies × row, class]`. It is exactly 0 between equal rows.
pub fn divergences(instructions: InstructionSet, from: &Tensor, to: &Tensor) -> Result<Option<Tensor>> {
    let ((references, classes), (rows, own_classes)) = (from.size2()?, to.size2()?);
    if !are_plain_floats([from, to])? || classes != own_classes || rows % references != 0 {
        return Ok(None);
    }
    let (from, to, width) = (from.f_contiguous()?, to.f_contiguous()?, classes as usize);
    let both: [&[f32]; 2] = [memory(&from), memory(&to)];
    let divergences = filled(&[rows], 1, |output| {
        on_torch_threads(
            rows as usize,
            LEAST_SHARE.div_ceil(width),
            &|rows| on_instructions!(instructions, simd => diverge(simd, both, width, rows, output)),
        )
    })?;
    Ok(Some(divergences))
}

/// Up to a vector's worth of values from `first` on, and then minus infinity.
#[inline(always)]
fn padded<S: Isa>(simd: S, row: &[f32], first: usize) -> Vector<S> {
    if let Some(whole) = row.get(first..first + S::LANES) {
        return S::as_simd_f32s(whole).0[0];
    }
    let is_real = simd.less_than_f32s(lane_numbers(simd), simd.splat((row.len() - first) as f32));
    simd.select_f32s(is_real, simd.partial_load_f32s(&row[first..]), simd.splat(f32::NEG_INFINITY))
}

#[inline(always)]
fn lane_numbers<S: Isa>(simd: S) -> Vector<S> {
    const NUMBERS: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    simd.load(&NUMBERS)
}

#[inline(always)]
fn largest_of<S: Isa>(simd: S, row: &[f32]) -> f32 {
    let mut largest = simd.splat(f32::NEG_INFINITY);
    for first in (0..row.len()).step_by(S::LANES) {
        largest = simd.max_f32s(largest, padded(simd, row, first));
    }
    simd.reduce_max_f32s(largest)
}

/// e^(x - largest), which is NaN wherever libtorch's is.
#[inline(always)]
fn odds<S: Isa>(simd: S, x: Vector<S>, largest: f32) -> Vector<S> {
    let below = simd.sub(x, simd.splat(largest));
    simd.select_f32s(simd.equal_f32s(below, below), exp(simd, below), below)
}

/// Replaces a row by its softmax.
#[inline(always)]
pub(super) fn softmax<S: Isa>(simd: S, row: &mut [Vector<S>]) {
    let (largest, mut sums) = (largest_of(simd, bytemuck::cast_slice(row)), simd.splat(0.0));
    for value in row.iter_mut() {
        *value = odds(simd, *value, largest);
        sums = simd.add(sums, *value);
    }
    let factor = simd.splat(simd.reduce_sum_f32s(sums).recip());
    for value in row {
        *value = simd.mul(*value, factor);
    }
}

kernel! {
    /// Writes each row's largest logit, the sum of its odds against that, and the class that has it.
    fn summarise(simd, logits: &[f32], width: usize, rows: Range<usize>, output: &Columns<'_>) {
        for index in rows {
            let row = &logits[index * width..][..width];
            let (mut largest, mut from, mut sum) = (f32::NEG_INFINITY, 0, 0.0);
            for (at, piece) in row.chunks(PIECE).enumerate() {
                let own = largest_of(simd, piece);
                if own > largest {
                    (largest, from) = (own, at * PIECE);
                }
            }
            for piece in row.chunks(PIECE) {
                let mut sums = simd.splat(0.0);
                for first in (0..piece.len()).step_by(S::LANES) {
                    sums = simd.add(sums, odds(simd, padded(simd, piece, first), largest));
                }
                sum += f64::from(simd.reduce_sum_f32s(sums));
            }
            let class = from + row[from..].iter().position(|&logit| logit == largest).unwrap_or(0);
            // SAFETY: each row is in the share of only one thread.
            #[allow(unsafe_code)]
            unsafe {
                output.write(index, 0, &[largest, sum as f32, class as f32]);
            }
        }
    }
}

kernel! {
    fn diverge(simd, both: [&[f32]; 2], width: usize, rows: Range<usize>, output: &Columns<'_>) {
        for index in rows {
            let [from, to] = both.map(|all| &all[index * width % all.len()..][..width]);
            let (largest, own_largest, zero) = (largest_of(simd, from), largest_of(simd, to), simd.splat(0.0));
            // The odds of each side, and those of `from` times the logarithm of their ratio.
            let mut totals = [0.0; 3];
            for (from, to) in from.chunks(PIECE).zip(to.chunks(PIECE)) {
                let mut sums = [zero; 3];
                for first in (0..from.len()).step_by(S::LANES) {
                    let (from, to) = (padded(simd, from, first), padded(simd, to, first));
                    let weight = odds(simd, from, largest);
                    let ratio = simd.sub(simd.sub(from, simd.splat(largest)), simd.sub(to, simd.splat(own_largest)));
                    let ratio = simd.select_f32s(simd.equal_f32s(weight, zero), zero, ratio);
                    sums = [
                        simd.add(sums[0], weight),
                        simd.add(sums[1], odds(simd, to, own_largest)),
                        simd.fma(weight, ratio, sums[2]),
                    ];
                }
                for (total, sum) in totals.iter_mut().zip(sums) {
                    *total += f64::from(simd.reduce_sum_f32s(sum));
                }
            }
            let divergence = totals[2] / totals[0] + (totals[1] / totals[0]).ln();
            // SAFETY: each row is in the share of only one thread.
            #[allow(unsafe_code)]
            unsafe {
                output.write(index, 0, &[divergence as f32]);
            }
        }
    }
}
