//! Ruling features out by the encoder's product in low precision.
//!
//! A *panel* is four vectors' worth of tokens, one token to a lane. The product gives each feature an interval. A
//! feature stays a candidate unless its upper end is below the lower ends of k other features.

use super::{
    Matrix,
    precision::{Precision, Rounding},
    vectors::{fours, fours_mut, prefetch},
};
use crate::{
    dispatch::share_out,
    rows::Rows,
    simd::{Isa, Vector},
};
use data::Result;

/// The features whose sums are in registers at once.
const TILE: usize = 6;
/// The k-th largest lower end is sought among the maxima of this many groups for each of the k.
const GROUPS_PER_ACTIVE: usize = 4;
const BISECTIONS: usize = 14;

/// What a candidate's upper end must reach.
#[derive(Clone, Copy)]
pub(super) enum Floor {
    /// A lower bound on the token's k-th largest pre-activation.
    OfTop(usize),
    Fixed(f32),
}

/// The encoder in the screen's precision, padded to whole tiles.
pub(super) struct PackedEncoder<P> {
    precision: P,
    pub features: usize,
    /// The words of one row.
    depth: usize,
    words: Vec<f32>,
    /// Each row's rounding, and its bias.
    rows: Vec<(Rounding, f32)>,
}

/// One thread's buffers. Each holds a value for each token of a panel, many times over.
pub(super) struct Screen<S> {
    /// By word.
    tokens: Rows<S>,
    /// By feature.
    upper_ends: Rows<S>,
    /// By group of features.
    best_lower_ends: Rows<S>,
}

impl<P: Precision> PackedEncoder<P> {
    pub fn new<S: Isa>(simd: S, precision: P, encoder: Matrix<'_>, bias: &[f32]) -> Result<Self> {
        const ROWS_PER_JOB: usize = 256;
        let (features, depth) = (encoder.count(), encoder.width / P::VALUES_PER_WORD);
        let mut words = vec![0.0; features.next_multiple_of(TILE) * depth];
        let mut rows = vec![(Rounding::default(), f32::NEG_INFINITY); features.next_multiple_of(TILE)];
        let jobs = words.chunks_mut(ROWS_PER_JOB * depth).zip(rows.chunks_mut(ROWS_PER_JOB));
        share_out(jobs.zip((0..features).step_by(ROWS_PER_JOB)), &|| (), &|(), job| {
            precision.vectorize(
                simd,
                #[inline(always)]
                move || {
                    let ((words, rows), first) = { job };
                    for ((words, row), feature) in words.chunks_mut(depth).zip(rows).zip(first..features) {
                        *row =
                            (precision.pack(simd, encoder.row(feature as u32), false, words), bias[feature]);
                    }
                },
            );
        })?;
        Ok(Self { precision, features, depth, words, rows })
    }
}

impl<S: Isa> Screen<S> {
    pub const PANEL: usize = 4 * S::LANES;

    pub fn new() -> Self {
        Self { tokens: Rows::default(), upper_ends: Rows::default(), best_lower_ends: Rows::default() }
    }

    /// For each feature, sets a bit for each of a panel's tokens at which the feature is a candidate.
    pub fn mark<P: Precision>(
        &mut self,
        simd: S,
        encoder: &PackedEncoder<P>,
        tokens: Matrix<'_>,
        floor: Floor,
        marks: &mut [u64],
    ) {
        let groups =
            if let Floor::OfTop(k) = floor { (GROUPS_PER_ACTIVE * k).min(encoder.features) } else { TILE };
        let buffers = [
            (&mut self.tokens, encoder.depth),
            (&mut self.upper_ends, encoder.rows.len()),
            (&mut self.best_lower_ends, groups),
        ];
        let buffers = buffers.map(|(buffer, count)| {
            buffer.reshape(1, 4 * count);
            bytemuck::cast_slice_mut::<_, f32>(buffer.row_mut(0))
        });
        encoder.precision.vectorize(
            simd,
            #[inline(always)]
            move || {
                let [panel, upper_ends, best] = { buffers };
                let roundings = pack_panel(simd, encoder.precision, tokens, panel);
                best.fill(0.0);
                bound(
                    simd,
                    encoder,
                    fours::<S>(panel),
                    &roundings,
                    fours_mut::<S>(upper_ends),
                    fours_mut::<S>(best),
                );
                let floors = match floor {
                    Floor::OfTop(k) => below_kth_largest(simd, fours::<S>(best), k),
                    Floor::Fixed(floor) => [simd.splat(floor); 4],
                };
                let real_tokens = u64::MAX >> (64 - tokens.count());
                for (mark, ends) in marks.iter_mut().zip(fours::<S>(upper_ends)) {
                    *mark = 0;
                    for at in 0..4 {
                        *mark |= lanes_at_least(simd, ends[at], floors[at]) << (at * S::LANES) & real_tokens;
                    }
                }
            },
        );
    }
}

/// The steps, errors and lengths of a panel's tokens.
type PanelRoundings = [[f32; 64]; 3];

#[inline(always)]
fn pack_panel<S: Isa, P: Precision>(
    simd: S,
    precision: P,
    tokens: Matrix<'_>,
    panel: &mut [f32],
) -> PanelRoundings {
    let (mut words, mut roundings) = (vec![0.0; tokens.width / P::VALUES_PER_WORD], [[0.0; 64]; 3]);
    for (token, row) in tokens.values.chunks(tokens.width).enumerate() {
        let Rounding { step, error, length, .. } = precision.pack(simd, row, true, &mut words);
        (roundings[0][token], roundings[1][token], roundings[2][token]) = (step, error, length);
        for (lanes, &word) in panel.chunks_exact_mut(4 * S::LANES).zip(&words) {
            lanes[token] = word;
        }
    }
    roundings
}

/// The dense product. Features take turns among the groups.
#[inline(always)]
fn bound<S: Isa, P: Precision>(
    simd: S,
    encoder: &PackedEncoder<P>,
    panel: &[[Vector<S>; 4]],
    roundings: &PanelRoundings,
    upper_ends: &mut [[Vector<S>; 4]],
    best_lower_ends: &mut [[Vector<S>; 4]],
) {
    let (precision, depth, mut group) = (encoder.precision, panel.len(), 0);
    let [steps, errors, lengths] = [0, 1, 2].map(|kind| &fours::<S>(&roundings[kind])[0]);
    let tiles = encoder.words.chunks_exact(TILE * depth).zip(encoder.rows.chunks_exact(TILE));
    for ((words, rows), upper_ends) in tiles.zip(upper_ends.chunks_exact_mut(TILE)) {
        // Only AVX-512 has the registers for a whole panel's sums.
        if const { S::LANES == 16 } {
            multiply::<S, P, 4, 0>((simd, precision), panel, (words, rows), upper_ends);
        } else {
            multiply::<S, P, 2, 0>((simd, precision), panel, (words, rows), upper_ends);
            multiply::<S, P, 2, 2>((simd, precision), panel, (words, rows), upper_ends);
        }
        for (ends, (Rounding { step, error, length, .. }, bias)) in upper_ends.iter_mut().zip(rows) {
            let best = &mut best_lower_ends[group];
            for at in 0..4 {
                let product = simd.mul(precision.to_floats::<S>(ends[at]), steps[at]);
                let middle = simd.fma(product, simd.splat(*step), simd.splat(*bias));
                let margin =
                    simd.fma(errors[at], simd.splat(*length), simd.mul(lengths[at], simd.splat(*error)));
                ends[at] = simd.add(middle, margin);
                best[at] = simd.max_f32s(best[at], simd.sub(middle, margin));
            }
            group = if group + 1 == best_lower_ends.len() { 0 } else { group + 1 };
        }
    }
}

/// One tile of features times some of a panel's vectors.
#[inline(always)]
fn multiply<S: Isa, P: Precision, const VECTORS: usize, const FIRST: usize>(
    (simd, precision): (S, P),
    panel: &[[Vector<S>; 4]],
    (words, rows): (&[f32], &[(Rounding, f32)]),
    products: &mut [[Vector<S>; 4]],
) {
    let depth = panel.len();
    let (mut sums, mut weights) = ([[simd.splat(0.0); VECTORS]; TILE], [&words[..depth]; TILE]);
    for row in 0..TILE {
        (sums[row], weights[row]) =
            ([simd.splat(rows[row].0.start); VECTORS], &words[row * depth..][..depth]);
    }
    for word in 0..depth {
        if FIRST == 0 {
            prefetch(words, TILE * (2 * depth + word));
        }
        for row in 0..TILE {
            let weight = simd.splat(weights[row][word]);
            for at in 0..VECTORS {
                sums[row][at] = precision.add_product(simd, panel[word][FIRST + at], weight, sums[row][at]);
            }
        }
    }
    // A copy, so that the loop above has its sums to itself and keeps them in registers.
    for row in 0..TILE {
        products[row][FIRST..FIRST + VECTORS].copy_from_slice(&sums[row]);
    }
}

/// In each lane, a positive number that k of the values reach if k are positive. It is close to the largest such number.
#[inline(always)]
fn below_kth_largest<S: Isa>(simd: S, values: &[[Vector<S>; 4]], k: usize) -> [Vector<S>; 4] {
    let (mut low, mut high) = ([simd.splat(f32::MIN_POSITIVE); 4], [simd.splat(f32::MIN_POSITIVE); 4]);
    for values in values {
        for at in 0..4 {
            high[at] = simd.max_f32s(high[at], values[at]);
        }
    }
    for _ in 0..BISECTIONS {
        let (mut middle, mut counts) = (low, [simd.splat(0.0); 4]);
        for at in 0..4 {
            middle[at] = simd.mul(simd.add(low[at], high[at]), simd.splat(0.5));
        }
        for values in values {
            for at in 0..4 {
                let reaches = simd.greater_than_or_equal_f32s(values[at], middle[at]);
                counts[at] = simd.select_f32s(reaches, simd.add(counts[at], simd.splat(1.0)), counts[at]);
            }
        }
        for at in 0..4 {
            let is_enough = simd.greater_than_or_equal_f32s(counts[at], simd.splat(k as f32));
            low[at] = simd.select_f32s(is_enough, middle[at], low[at]);
            high[at] = simd.select_f32s(is_enough, high[at], middle[at]);
        }
    }
    low
}

/// A bit for each lane.
#[inline(always)]
fn lanes_at_least<S: Isa>(simd: S, values: Vector<S>, floors: Vector<S>) -> u64 {
    match *bytemuck::bytes_of(&simd.greater_than_or_equal_f32s(values, floors)) {
        // AVX-512 compares into bits, and the other instruction sets into whole lanes.
        [low, high] => u16::from_le_bytes([low, high]).into(),
        ref bytes => (0..S::LANES).fold(0, |bits, lane| bits | u64::from(bytes[4 * lane + 3] >> 7) << lane),
    }
}
