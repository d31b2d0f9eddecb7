//! Decoding and the gradient, as sums over the active features.

use super::{
    CoderBatch, CoderGradient, CoderOutcome, Matrix,
    entries::{Entry, Groups},
    vectors::{add_multiple, dot, fours, fours_mut, prefetch_four},
};
use crate::{
    dispatch::share_out,
    rows::Rows,
    simd::{Isa, kernel},
};
use data::Result;

const TOKENS_PER_JOB: usize = 64;
/// How many entries ahead a row of the decoder is fetched.
const ENTRIES_AHEAD: usize = 2;
/// How many rows ahead a strip of columns is fetched.
const ROWS_AHEAD: usize = 12;

pub(super) fn backward<S: Isa>(
    simd: S,
    batch: CoderBatch<'_>,
    active: &[Entry],
    gradient: CoderGradient<'_>,
) -> Result<CoderOutcome> {
    let CoderGradient { encoder, encoder_bias, decoder, decoder_bias, errors } = gradient;
    let (tokens, features, width) = (batch.inputs.count(), batch.encoder.count(), batch.decoder.width);
    // The loss is the mean of a square.
    let scale = 2.0 / tokens as f32;

    let by_token = Groups::new(active, tokens, |&entry| (entry.token, entry));
    let mut pieces = vec![Decoded::default(); tokens.div_ceil(TOKENS_PER_JOB)];
    let jobs = errors.chunks_mut(TOKENS_PER_JOB * width).zip(&mut pieces).zip((0..).step_by(TOKENS_PER_JOB));
    share_out(jobs, &|| (), &|(), ((errors, piece), first)| {
        decode(simd, batch, &by_token, first, errors, piece)
    })?;
    for (column, slope) in decoder_bias.iter_mut().enumerate() {
        *slope = scale * pieces.iter().map(|piece| piece.sum_of_errors[column]).sum::<f32>();
    }

    let (mut slopes, mut along_directions) = (by_token.items.clone(), vec![0.0; features]);
    encoder_bias.fill(0.0);
    for (entry, overlap) in slopes.iter_mut().zip(pieces.iter().flat_map(|piece| &piece.overlaps)) {
        along_directions[entry.feature as usize] += scale * overlap * entry.value;
        entry.value = scale * overlap;
        encoder_bias[entry.feature as usize] += entry.value;
    }
    let slopes = Groups::new(&slopes, features, |entry| (entry.feature, (entry.token, entry.value)));
    sum_by_feature(simd, Terms { factors: &slopes, rows: batch.inputs, less: None }, encoder)?;
    if let Some(decoder) = decoder {
        let factors =
            Groups::new(active, features, |entry| (entry.feature, (entry.token, scale * entry.value)));
        let (rows, less) = (Matrix { values: errors, width }, Some((&along_directions[..], batch.decoder)));
        sum_by_feature(simd, Terms { factors: &factors, rows, less }, decoder)?;
    }

    Ok(CoderOutcome {
        squared_errors: pieces.into_iter().flat_map(|piece| piece.squared_errors).collect(),
        counts: slopes.starts.windows(2).map(|ends| (ends[1] - ends[0]) as u32).collect(),
        smallest: active.iter().map(|entry| entry.value).fold(f32::INFINITY, f32::min),
    })
}

/// What decoding some tokens gives beside their errors.
#[derive(Clone, Default)]
struct Decoded {
    squared_errors: Vec<f32>,
    sum_of_errors: Vec<f32>,
    /// For each entry, the product of its token's error and its feature's direction.
    overlaps: Vec<f32>,
}

kernel! {
    /// The errors of the tokens from `first` on.
    fn decode(
        simd,
        batch: CoderBatch<'_>,
        by_token: &Groups<Entry>,
        first: usize,
        errors: &mut [f32],
        decoded: &mut Decoded,
    ) {
        let (decoder, entries) = (batch.decoder, &by_token.items);
        decoded.sum_of_errors.resize(decoder.width, 0.0);
        for (error, token) in errors.chunks_mut(decoder.width).zip(first..) {
            let own = by_token.range(token);
            error.copy_from_slice(batch.decoder_bias);
            for index in own.clone() {
                let later = decoder.row(entries[(index + ENTRIES_AHEAD).min(entries.len() - 1)].feature);
                add_multiple(simd, error, entries[index].value, decoder.row(entries[index].feature), Some(later));
            }
            add_multiple(simd, error, -1.0, batch.targets.row(token as u32), None);
            add_multiple(simd, &mut decoded.sum_of_errors, 1.0, error, None);
            decoded.squared_errors.push(dot(simd, error, error, None));
            for entry in &entries[own] {
                decoded.overlaps.push(dot(simd, error, decoder.row(entry.feature), None));
            }
        }
    }
}

/// For each feature, a sum of tokens' rows.
#[derive(Clone, Copy)]
struct Terms<'a> {
    /// Each feature's tokens, and what their rows are multiplied by.
    factors: &'a Groups<(u32, f32)>,
    rows: Matrix<'a>,
    /// A factor and a row for each feature, whose product is subtracted.
    less: Option<(&'a [f32], Matrix<'a>)>,
}

/// A batch's rows overflow a core's own cache, but a strip of four vectors from each row fits. So a job is one strip.
fn sum_by_feature<S: Isa>(simd: S, terms: Terms<'_>, sums: &mut [f32]) -> Result<()> {
    let (count, features) = (terms.rows.width / (4 * S::LANES), sums.len() / terms.rows.width);
    let mut strips = Vec::from_iter((0..count).map(|_| Vec::with_capacity(features)));
    for (piece, strip) in fours_mut::<S>(sums).iter_mut().zip((0..count).cycle()) {
        strips[strip].push(bytemuck::cast_slice_mut::<_, f32>(&mut piece[..]));
    }
    share_out(strips.iter_mut().enumerate(), &Rows::default, &|copy, (strip, sums)| {
        sum_strip(simd, terms, strip, copy, sums);
    })
}

kernel! {
    fn sum_strip(simd, terms: Terms<'_>, strip: usize, copy: &mut Rows<S>, sums: &mut [&mut [f32]]) {
        let Terms { factors, rows, less } = terms;
        let ahead = ROWS_AHEAD * rows.width / (4 * S::LANES);
        copy.reshape(1, 4 * rows.count());
        let copy = copy.row_mut(0).as_chunks_mut::<4>().0;
        for (copy, row) in copy.iter_mut().zip(rows.values.chunks_exact(rows.width)) {
            prefetch_four::<S>(row, strip + ahead);
            *copy = fours::<S>(row)[strip];
        }
        for (feature, place) in sums.iter_mut().enumerate() {
            prefetch_four::<S>(place, ahead);
            let mut sum = [simd.splat(0.0); 4];
            for &(token, factor) in &factors.items[factors.range(feature)] {
                for (sum, &term) in sum.iter_mut().zip(&copy[token as usize]) {
                    *sum = simd.fma(simd.splat(factor), term, *sum);
                }
            }
            if let Some((factors, rows)) = less {
                let row = rows.row(feature as u32);
                prefetch_four::<S>(row, strip + ahead);
                for (sum, &term) in sum.iter_mut().zip(&fours::<S>(row)[strip]) {
                    *sum = simd.fma(simd.splat(-factors[feature]), term, *sum);
                }
            }
            fours_mut::<S>(place)[0] = sum;
        }
    }
}
