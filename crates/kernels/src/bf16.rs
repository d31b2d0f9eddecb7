//! The rows of a tile in bfloat16 pairs.

use super::{
    rows::Rows,
    simd::{Isa, kernel},
};
pub(super) use cpu::bf16::{Bf16, Product, Single, pair, pair_vectors};

kernel! {
    /// Pairs each row with the next, for a sum over positions.
    pub(super) fn pair_rows(simd, source: &Rows<S>, pairs: &mut Rows<S>) {
        pairs.reshape(source.count.div_ceil(2), source.width);
        for row in 0..pairs.count {
            let (first, target) = (source.row(2 * row), pairs.row_mut(row));
            if 2 * row + 1 < source.count {
                for ((both, &first), &second) in target.iter_mut().zip(first).zip(source.row(2 * row + 1)) {
                    *both = pair_vectors(simd, first, second);
                }
            } else {
                for (both, &first) in target.iter_mut().zip(first) {
                    *both = pair_vectors(simd, first, simd.splat(0.0));
                }
            }
        }
    }
}
