//! Dropout on a tile. The mask is a hash, so the way back computes it again instead of storing it.

use bytemuck::cast_slice_mut;

use super::{
    rows::Rows,
    simd::{Isa, MAX_LANES, kernel},
};
use crate::model::DropoutMask;

/// Where a matrix's rows are in the whole sequence.
#[derive(Clone, Copy)]
pub(super) struct Places<'a> {
    /// The sequence's length.
    pub positions: usize,
    /// The position of each row, `[row, lane]`, if the rows are not simply all positions.
    pub chosen: Option<&'a [usize]>,
}

kernel! {
    /// Multiplies by the mask. A pattern has all its rows once for each head.
    pub(super) fn drop_out(_simd, mask: DropoutMask, places: Places<'_>, values: &mut Rows<S>) {
        let each = places.chosen.map_or(places.positions, |chosen| chosen.len() / S::LANES);
        let mut keys = [0; MAX_LANES];
        for row in 0..values.count {
            let (head, place) = (row / each, row % each);
            for (lane, key) in keys[..S::LANES].iter_mut().enumerate() {
                let position = places.chosen.map_or(place, |chosen| chosen[place * S::LANES + lane]);
                *key = mask.row_key(lane, head * places.positions + position);
            }
            for (column, lanes) in cast_slice_mut::<_, f32>(values.row_mut(row)).chunks_exact_mut(S::LANES).enumerate() {
                for (value, &key) in lanes.iter_mut().zip(&keys) {
                    *value *= mask.factor(key, column);
                }
            }
        }
    }
}
