//! Dropout and noise on a tile. The mask is a hash, so the backward pass computes it again instead of storing it.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{
    rows::Rows,
    simd::{Isa, MAX_LANES, kernel},
    tile::Places,
};
use model::DropoutMask;

/// Each lane's key for a row.
#[inline(always)]
fn row_keys<S: Isa>(mask: DropoutMask, places: Places<'_>, row: usize) -> [u32; MAX_LANES] {
    let ((head, positions), mut keys) = (places.of::<S>(row), [0; MAX_LANES]);
    let (first_row, mut inputs) = (head * places.tile.batch.positions(), [0; MAX_LANES]);
    for (input, &own) in inputs.iter_mut().zip(places.tile.inputs) {
        *input = own;
    }
    for lane in 0..S::LANES {
        keys[lane] = mask.row_key(inputs[lane], first_row + positions[lane]);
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
