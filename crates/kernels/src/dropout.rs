//! Dropout and noise on a tile. The mask is a hash, so the backward pass computes it again instead of storing it.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{
    rows::Rows,
    simd::{Isa, MAX_LANES, kernel},
};
use model::DropoutMask;

/// Where a matrix's rows are in the whole sequence.
#[derive(Clone, Copy)]
pub(super) struct Places<'a> {
    /// The sequence's length.
    pub positions: usize,
    /// The position of each row, `[row, lane]`, if the rows are not simply all positions.
    pub chosen: Option<&'a [usize]>,
}

impl Places<'_> {
    /// The head that a row belongs to, and its position in one lane.
    #[inline(always)]
    pub fn of<S: Isa>(self, row: usize, lane: usize) -> (usize, usize) {
        let each = self.chosen.map_or(self.positions, |chosen| chosen.len() / S::LANES);
        (row / each, self.chosen.map_or(row % each, |chosen| chosen[row % each * S::LANES + lane]))
    }
}

/// Each lane's key for a row. A pattern has all its rows once for each head.
#[inline(always)]
fn row_keys<S: Isa>(mask: DropoutMask, places: Places<'_>, row: usize) -> [u32; MAX_LANES] {
    let (mut rows, mut keys) = ([row; MAX_LANES], [0; MAX_LANES]);
    if let Some(chosen) = places.chosen {
        let each = chosen.len() / S::LANES;
        for (whole, position) in rows.iter_mut().zip(&chosen[row % each * S::LANES..][..S::LANES]) {
            *whole = row / each * places.positions + position;
        }
    }
    for lane in 0..S::LANES {
        keys[lane] = mask.row_key(lane, rows[lane]);
    }
    keys
}

kernel! {
    /// Multiplies by the mask.
    pub(super) fn drop_out(_simd, mask: DropoutMask, places: Places<'_>, values: &mut Rows<S>) {
        for row in 0..values.count {
            let keys = row_keys::<S>(mask, places, row);
            for (column, lanes) in cast_slice_mut::<_, f32>(values.row_mut(row)).chunks_exact_mut(S::LANES).enumerate() {
                for (value, &key) in lanes.iter_mut().zip(&keys) {
                    *value *= mask.factor(key, column);
                }
            }
        }
    }
}

kernel! {
    /// [`drop_out`] into a copy.
    pub(super) fn drop_out_of(_simd, mask: DropoutMask, places: Places<'_>, values: &Rows<S>, copy: &mut Rows<S>) {
        copy.reshape(values.count, values.width);
        for row in 0..values.count {
            let (keys, source) = (row_keys::<S>(mask, places, row), cast_slice::<_, f32>(values.row(row)));
            let target = cast_slice_mut::<_, f32>(copy.row_mut(row)).chunks_exact_mut(S::LANES);
            for (column, (target, source)) in target.zip(source.chunks_exact(S::LANES)).enumerate() {
                for lane in 0..S::LANES {
                    target[lane] = source[lane] * mask.factor(keys[lane], column);
                }
            }
        }
    }
}

kernel! {
    /// Adds `scale` times the mask's offsets.
    pub(super) fn add_noise(_simd, mask: DropoutMask, places: Places<'_>, scale: f32, values: &mut Rows<S>) {
        for row in 0..values.count {
            let keys = row_keys::<S>(mask, places, row);
            for (column, lanes) in cast_slice_mut::<_, f32>(values.row_mut(row)).chunks_exact_mut(S::LANES).enumerate() {
                for (value, &key) in lanes.iter_mut().zip(&keys) {
                    *value += scale * mask.offset(key, column);
                }
            }
        }
    }
}
