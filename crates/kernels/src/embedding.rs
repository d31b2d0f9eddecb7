//! Table look-ups into a tile, and their gradient.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{
    rows::Rows,
    simd::{Isa, kernel},
    tile::Tile,
};

/// Where each table row that is summed at a position of one sequence begins among the weights.
#[inline(always)]
fn table_rows(tile: &Tile<'_>, lane: usize, position: usize) -> impl Iterator<Item = usize> {
    let (network, input) = (tile.network(), tile.input(lane));
    let (words, width) = (network.range(network.tokens).start, network.size(network.tokens).1);
    let ids =
        (0..tile.batch.tokens.dim().2).map(move |slot| tile.batch.tokens[[input, position, slot]] as usize);
    let place =
        network.positions.map(|table| network.range(table).start + tile.position_id(lane, position) * width);
    ids.map(move |id| words + id * width).chain(place)
}

#[inline(always)]
fn add_into(sums: &mut [f32], values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += value;
    }
}

kernel! {
    /// Sums each position's table rows. `turned` is scratch space with features in lanes.
    pub(super) fn look_up(simd, tile: &Tile<'_>, turned: &mut Rows<S>, out: &mut Rows<S>) {
        let network = tile.network();
        let width = network.size(network.tokens).1;
        out.reshape(tile.span.len(), width);
        turned.reshape(S::LANES, width.div_ceil(S::LANES));
        let stride = out.stride;
        for position in 0..out.count {
            turned.zero();
            for lane in 0..S::LANES {
                for start in table_rows(tile, lane, tile.span.start + position) {
                    add_into(cast_slice_mut(turned.row_mut(lane)), &network.values[start..start + width]);
                }
            }
            for vector in 0..turned.width {
                let target = &mut out.all_mut()[position * stride + vector * S::LANES..];
                simd.transpose(&turned.all()[vector..], turned.stride, target, 1);
            }
        }
    }
}

kernel! {
    /// Adds the gradient at the look-up's output to `tables`, which is laid out like the trained weights.
    pub(super) fn look_up_back(simd, tile: &Tile<'_>, gradient: &Rows<S>, turned: &mut Rows<S>, tables: &mut [f32]) {
        turned.reshape(S::LANES, gradient.width.div_ceil(S::LANES));
        let stride = turned.stride;
        for position in 0..gradient.count {
            for vector in 0..turned.width {
                let source = &gradient.all()[position * gradient.stride + vector * S::LANES..];
                simd.transpose(source, 1, &mut turned.all_mut()[vector..], stride);
            }
            for lane in 0..tile.inputs.len() {
                for start in table_rows(tile, lane, tile.span.start + position) {
                    if start < tile.network().trained {
                        add_into(&mut tables[start..start + gradient.width], cast_slice(turned.row(lane)));
                    }
                }
            }
        }
    }
}
