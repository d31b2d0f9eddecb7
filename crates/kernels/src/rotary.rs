//! Rotary positions.

use super::{
    rows::Rows,
    simd::{Isa, MAX_LANES, kernel},
    tile::Places,
};

/// The cosine and sine of each angle, `[position, pair of features]`.
#[derive(Default)]
pub(super) struct Angles {
    pairs: usize,
    values: Vec<(f32, f32)>,
}

impl Angles {
    /// Makes sure that the first `positions` are there.
    pub fn extend(&mut self, frequencies: &[f32], positions: usize) {
        self.pairs = frequencies.len();
        for index in self.values.len()..positions * self.pairs {
            let angle = (index / self.pairs) as f32 * frequencies[index % self.pairs];
            self.values.push((angle.cos(), angle.sin()));
        }
    }
}

kernel! {
    /// Turns the first features of each head. With a `sign` of -1 it turns them back, which is also the gradient.
    pub(super) fn rotate(simd, places: Places<'_>, sign: f32, features: &mut Rows<S>) {
        let tile = places.tile;
        let (angles, head_width) = (&tile.model.angles, tile.network().layer.heads.width);
        for row in 0..features.count {
            let mut positions = places.of::<S>(row).1;
            for (lane, position) in positions[..S::LANES].iter_mut().enumerate() {
                *position = tile.position_id(lane, *position);
            }
            for pair in 0..angles.pairs {
                let (mut cosines, mut sines) = ([0.0; MAX_LANES], [0.0; MAX_LANES]);
                for lane in 0..S::LANES {
                    (cosines[lane], sines[lane]) = angles.values[positions[lane] * angles.pairs + pair];
                }
                let (cosine, sine) = (simd.load(&cosines), simd.mul(simd.load(&sines), simd.splat(sign)));
                for head in features.row_mut(row).chunks_exact_mut(head_width) {
                    let (first, second) = (head[pair], head[pair + angles.pairs]);
                    head[pair] = simd.sub(simd.mul(first, cosine), simd.mul(second, sine));
                    head[pair + angles.pairs] = simd.fma(first, sine, simd.mul(second, cosine));
                }
            }
        }
    }
}
