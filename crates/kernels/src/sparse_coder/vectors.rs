//! Rows of a matrix, and arithmetic on whole rows.
//!
//! The rows that a sparse product reads are scattered, so the processor cannot foresee them. Each loop here therefore
//! also fetches a row that a later call will need.

use crate::simd::{Isa, Vector};
use data::{Result, error::require};

/// Every row's width is a multiple of this. Pad with zeros.
pub const WIDTH_MULTIPLE: usize = 64;

#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub(super) values: &'a [f32],
    pub(super) width: usize,
}

impl<'a> Matrix<'a> {
    /// One or more rows, one after another.
    pub fn new(values: &'a [f32], width: usize) -> Result<Self> {
        require!(
            width.is_multiple_of(WIDTH_MULTIPLE) && !values.is_empty() && values.len().is_multiple_of(width),
            "{} values are no whole rows of {width}, or that width is no multiple of {WIDTH_MULTIPLE}",
            values.len()
        );
        Ok(Self { values, width })
    }

    pub(super) fn count(self) -> usize {
        self.values.len() / self.width
    }

    #[inline(always)]
    pub(super) fn row(self, index: u32) -> &'a [f32] {
        &self.values[index as usize * self.width..][..self.width]
    }
}

#[inline(always)]
pub(super) fn fours<S: Isa>(row: &[f32]) -> &[[Vector<S>; 4]] {
    bytemuck::cast_slice::<_, Vector<S>>(row).as_chunks().0
}

#[inline(always)]
pub(super) fn fours_mut<S: Isa>(row: &mut [f32]) -> &mut [[Vector<S>; 4]] {
    bytemuck::cast_slice_mut::<_, Vector<S>>(row).as_chunks_mut().0
}

/// Asks for the cache line at `offset` floats after the start of `row`.
#[inline(always)]
#[allow(unsafe_code, unused_variables)]
pub(super) fn prefetch(row: &[f32], offset: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and may name any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(row.as_ptr().wrapping_add(offset).cast());
    }
}

/// Fetches the `index`-th four vectors of a row.
#[inline(always)]
pub(super) fn prefetch_four<S: Isa>(row: &[f32], index: usize) {
    const CACHE_LINE_FLOATS: usize = 16;
    for line in 0..4 * S::LANES / CACHE_LINE_FLOATS {
        prefetch(row, 4 * S::LANES * index + CACHE_LINE_FLOATS * line);
    }
}

#[inline(always)]
pub(super) fn dot<S: Isa>(simd: S, first: &[f32], second: &[f32], later: Option<&[f32]>) -> f32 {
    let mut sums = [simd.splat(0.0); 4];
    for (index, (first, second)) in fours::<S>(first).iter().zip(fours::<S>(second)).enumerate() {
        if let Some(later) = later {
            prefetch_four::<S>(later, index);
        }
        for at in 0..4 {
            sums[at] = simd.fma(first[at], second[at], sums[at]);
        }
    }
    simd.reduce_sum_f32s(simd.add(simd.add(sums[0], sums[1]), simd.add(sums[2], sums[3])))
}

/// `sum += factor * row`.
#[inline(always)]
pub(super) fn add_multiple<S: Isa>(
    simd: S,
    sum: &mut [f32],
    factor: f32,
    row: &[f32],
    later: Option<&[f32]>,
) {
    let factor = simd.splat(factor);
    for (index, (sum, row)) in fours_mut::<S>(sum).iter_mut().zip(fours::<S>(row)).enumerate() {
        if let Some(later) = later {
            prefetch_four::<S>(later, index);
        }
        for at in 0..4 {
            sum[at] = simd.fma(factor, row[at], sum[at]);
        }
    }
}
