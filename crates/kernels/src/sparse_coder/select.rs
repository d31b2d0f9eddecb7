//! The active features of a batch: the screen's candidates, computed in f32 and ranked.

use super::{
    CoderBatch, Matrix, Selection,
    entries::{Entry, keep_largest},
    precision::Precision,
    screen::{Floor, PackedEncoder, Screen},
    vectors::dot,
};
use crate::{
    dispatch::share_out,
    simd::{Isa, kernel},
};
use data::Result;

/// The inputs that stay in a core's own cache while the encoder passes by.
const BLOCK_BYTES: usize = 512 << 10;
const MAX_BLOCK_TOKENS: usize = 256;
/// How many candidates ahead the encoder's rows are fetched.
const LOOKAHEAD: usize = 6;
/// The smallest activation of a batch seldom falls below this share of the last batch's.
const SAFE_SHARE_OF_GUESS: f32 = 0.93;

/// A token's entries are in the order of their features, and a feature's entries in the order of their tokens.
pub(super) fn active<S: Isa, P: Precision>(
    simd: S,
    precision: P,
    batch: CoderBatch<'_>,
) -> Result<Vec<Entry>> {
    let encoder = PackedEncoder::new(simd, precision, batch.encoder, batch.encoder_bias)?;
    let above = |floor| entries_above(simd, &encoder, batch, floor);
    let (k, guess) = match batch.selection {
        Selection::TopK(k) => return above(Floor::OfTop(k)),
        Selection::BatchTopK { k, guess } => (k, guess),
    };
    let quota = k * batch.inputs.count();
    let mut entries = above(Floor::Fixed((SAFE_SHARE_OF_GUESS * guess).max(f32::MIN_POSITIVE)))?;
    if entries.len() < quota {
        // The smallest of any `quota` entries is a floor that enough entries reach.
        let mut some = above(Floor::OfTop((2 * k).min(encoder.features)))?;
        keep_largest(&mut some, 1, quota, |_| 0);
        let smallest = some.iter().map(|entry| entry.value).fold(f32::INFINITY, f32::min);
        entries = above(Floor::Fixed(if some.len() < quota { f32::MIN_POSITIVE } else { smallest }))?;
    }
    keep_largest(&mut entries, 1, quota, |_| 0);
    Ok(entries)
}

/// Exactly the positive pre-activations that reach a fixed floor, or that are among a token's k largest.
fn entries_above<S: Isa, P: Precision>(
    simd: S,
    encoder: &PackedEncoder<P>,
    batch: CoderBatch<'_>,
    floor: Floor,
) -> Result<Vec<Entry>> {
    let (width, features, panel) = (batch.inputs.width, encoder.features, Screen::<S>::PANEL);
    let panels = ((BLOCK_BYTES / size_of::<f32>() / width).min(MAX_BLOCK_TOKENS) / panel).max(1);
    let blocks = batch.inputs.values.chunks(panels * panel * width);
    let mut found = vec![Vec::new(); blocks.len()];
    let jobs = blocks.zip(&mut found).zip((0_u32..).step_by(panels * panel));
    let buffers = || (Screen::new(), vec![0; panels * features]);
    share_out(jobs, &buffers, &|(screen, marks), ((block, entries), first)| {
        let marks = &mut marks[..block.len().div_ceil(panel * width) * features];
        for (values, marks) in block.chunks(panel * width).zip(marks.chunks_mut(features)) {
            screen.mark(simd, encoder, Matrix { values, width }, floor, marks);
        }
        for feature in 0..features {
            for (marks, first) in marks.chunks(features).zip((first..).step_by(panel)) {
                let mut bits = marks[feature];
                while bits != 0 {
                    entries.push(Entry {
                        token: first + bits.trailing_zeros(),
                        feature: feature as u32,
                        value: 0.0,
                    });
                    bits &= bits - 1;
                }
            }
        }
        compute(simd, batch, entries);
        match floor {
            Floor::Fixed(floor) => entries.retain(|entry| entry.value >= floor),
            Floor::OfTop(k) => {
                entries.retain(|entry| entry.value >= f32::MIN_POSITIVE);
                keep_largest(entries, panels * panel, k, |entry| entry.token - first);
            }
        }
    })?;
    Ok(found.concat())
}

kernel! {
    fn compute(simd, batch: CoderBatch<'_>, entries: &mut [Entry]) {
        for index in 0..entries.len() {
            let later = batch.encoder.row(entries[(index + LOOKAHEAD).min(entries.len() - 1)].feature);
            let Entry { token, feature, value } = &mut entries[index];
            let product = dot(simd, batch.inputs.row(*token), batch.encoder.row(*feature), Some(later));
            *value = product + batch.encoder_bias[*feature as usize];
        }
    }
}
