//! The innermost loop of a product. A *tile* is the sums of a few rows with one panel, which stay in registers.

use super::{
    bf16::Product,
    panels::Lines,
    simd::{Isa, Vector, prefetch},
};

pub(super) const TILE_ROWS: usize = 6;
/// The floats in a line of cache.
pub(super) const LINE: usize = 16;

/// A tile's sums and one input's weights must fit the registers, of which AVX2 has 16.
pub(super) const fn tile_vectors<S: Isa>() -> usize {
    if S::LANES == 16 { 4 } else { 2 }
}

/// What a tile fetches into the cache while it works. A few lines at a time do not hold up the arithmetic.
pub(super) struct Ahead {
    /// The place of the first row's results, and the distance to the next row's.
    pub results: (*const f32, usize),
    pub block: Lines,
    /// How many lines of the next block go with each line of a row.
    pub rate: usize,
}

#[inline(always)]
pub(super) fn tile<S: Isa, const VECTORS: usize>(
    (simd, product): (S, impl Product),
    x: [&[f32]; TILE_ROWS],
    panel: &[[Vector<S>; VECTORS]],
    ahead: &mut Ahead,
) -> [[Vector<S>; VECTORS]; TILE_ROWS] {
    assert!(x.iter().all(|row| row.len() == panel.len()));
    let mut sums = [[simd.splat(0.0); VECTORS]; TILE_ROWS];
    for (line, steps) in panel.chunks(LINE).enumerate() {
        ahead.block.fetch(ahead.rate);
        if line < TILE_ROWS {
            for column in (0..VECTORS * S::LANES).step_by(LINE) {
                prefetch::<2>(ahead.results.0.wrapping_add(line * ahead.results.1 + column));
            }
        }
        for (step, weights) in steps.iter().enumerate() {
            for (sums, row) in sums.iter_mut().zip(x) {
                // SAFETY: by the assertion above. With a check here, the sums would not stay in registers.
                #[allow(unsafe_code)]
                let value = simd.splat(unsafe { *row.get_unchecked(line * LINE + step) });
                for (sum, &weight) in sums.iter_mut().zip(weights) {
                    *sum = product.add(simd, value, weight, *sum);
                }
            }
        }
    }
    sums
}
