//! Attention's small products, and the softmax.
//!
//! Features are `[position, head * head width]`; patterns are `[head * query, key]`. With grouped-query attention,
//! keys and values have fewer heads than queries.

use super::{
    activation::exp,
    network::Heads,
    norm::dot,
    rows::{Rows, by_size, groups, threes},
    simd::{Isa, Vector, kernel},
    tile::Places,
};

/// Part of a matrix: its elements from some corner on, and the distance between rows.
type View<'a, S> = (&'a [Vector<S>], usize);
type ViewMut<'a, S> = (&'a mut [Vector<S>], usize);

kernel! {
    /// `scores[h q, k] = Σ_f a[q, h f] b[k, h f]`.
    pub(super) fn compare(simd, heads: Heads, a: &Rows<S>, b: &Rows<S>, scores: &mut Rows<S>) {
        scores.reshape(heads.count * a.count, b.count);
        let (depth, stride) = (heads.width, scores.stride);
        for head in 0..heads.count {
            let key_feature = head / heads.group * depth;
            for keys in threes(b.count) {
                let right = (&b.all()[keys.start * b.stride + key_feature..], b.stride);
                for queries in threes(a.count) {
                    let left = (&a.all()[queries.start * a.stride + head * depth..], a.stride);
                    let out = (&mut scores.all_mut()[(head * a.count + queries.start) * stride + keys.start..], stride);
                    match keys.len() {
                        3 => by_size!(queries.len(), compare_block::<S, 3>(simd, depth, left, right, out)),
                        2 => by_size!(queries.len(), compare_block::<S, 2>(simd, depth, left, right, out)),
                        _ => by_size!(queries.len(), compare_block::<S, 1>(simd, depth, left, right, out)),
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn compare_block<S: Isa, const I: usize, const J: usize>(
    simd: S,
    depth: usize,
    (a, a_stride): View<'_, S>,
    (b, b_stride): View<'_, S>,
    (out, stride): ViewMut<'_, S>,
) {
    let a: [&[Vector<S>]; I] = std::array::from_fn(|i| &a[i * a_stride..][..depth]);
    let b: [&[Vector<S>]; J] = std::array::from_fn(|j| &b[j * b_stride..][..depth]);
    let mut sums = [[simd.splat(0.0); J]; I];
    for feature in 0..depth {
        for i in 0..I {
            for j in 0..J {
                sums[i][j] = simd.fma(a[i][feature], b[j][feature], sums[i][j]);
            }
        }
    }
    for (i, sums) in sums.iter().enumerate() {
        out[i * stride..][..J].copy_from_slice(sums);
    }
}

/// Which way a pattern carries features, and whether they are added to what is there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    /// `out[q, h f] = Σ_k pattern[h q, k] source[k, h f]`.
    ToQueries,
    /// `out[k, h f] = Σ_q pattern[h q, k] source[q, h f]`.
    ToKeys,
    /// As `ToKeys`, but added to `out`.
    OntoKeys,
}

kernel! {
    pub(super) fn mix(simd, heads: Heads, flow: Flow, pattern: &Rows<S>, source: &Rows<S>, out: &mut Rows<S>) {
        let queries = pattern.count / heads.count;
        let (count, steps) = match flow {
            Flow::ToQueries => (queries, (pattern.stride, 1)),
            Flow::ToKeys | Flow::OntoKeys => (pattern.width, (1, pattern.stride)),
        };
        let (source_group, out_group) = if flow == Flow::ToQueries { (heads.group, 1) } else { (1, heads.group) };
        out.reshape(count, heads.count / out_group * heads.width);
        let (width, stride) = (heads.width, out.stride);
        for head in 0..heads.count {
            let (from, to) = (head / source_group * width, head / out_group * width);
            let (add, mut feature) = (flow == Flow::OntoKeys || head % out_group > 0, 0);
            while feature < width {
                let wide = feature + 4 <= width;
                let features = (&source.all()[from + feature..], source.stride);
                for rows in groups(count, S::ROWS) {
                    let weights = &pattern.all()[head * queries * pattern.stride + rows.start * steps.0..];
                    let out = (&mut out.all_mut()[rows.start * stride + to + feature..], stride);
                    if wide {
                        by_size!(rows rows.len(), mix_block::<S, 4>(simd, source.count, (weights, steps), features, add, out));
                    } else {
                        by_size!(rows rows.len(), mix_block::<S, 1>(simd, source.count, (weights, steps), features, add, out));
                    }
                }
                feature += if wide { 4 } else { 1 };
            }
        }
    }
}

#[inline(always)]
fn mix_block<S: Isa, const I: usize, const J: usize>(
    simd: S,
    terms: usize,
    (weights, (row_step, term_step)): (&[Vector<S>], (usize, usize)),
    (source, source_stride): View<'_, S>,
    add: bool,
    (out, stride): ViewMut<'_, S>,
) {
    let span = (terms - 1) * term_step + 1;
    let weights: [&[Vector<S>]; I] = std::array::from_fn(|i| &weights[i * row_step..][..span]);
    let mut sums = [[simd.splat(0.0); J]; I];
    if add {
        for (i, sums) in sums.iter_mut().enumerate() {
            sums.copy_from_slice(&out[i * stride..][..J]);
        }
    }
    for term in 0..terms {
        let features = &source[term * source_stride..][..J];
        for j in 0..J {
            for i in 0..I {
                sums[i][j] = simd.fma(weights[i][term * term_step], features[j], sums[i][j]);
            }
        }
    }
    for (i, sums) in sums.iter().enumerate() {
        out[i * stride..][..J].copy_from_slice(sums);
    }
}

kernel! {
    /// Makes the softmax give exactly 0 to every key that comes after its query.
    pub(super) fn hide_later_keys(simd, places: Places<'_>, scores: &mut Rows<S>) {
        for row in 0..scores.count {
            let queries = simd.load_positions(&places.of::<S>(row).1);
            for (key, score) in scores.row_mut(row).iter_mut().enumerate().skip(places.tile.span.start + 1) {
                *score = simd.select_f32s(simd.less_than_f32s(queries, simd.splat(key as f32)), simd.splat(-1e30), *score);
            }
        }
    }
}

kernel! {
    /// Replaces each row by the softmax of `scale` times it.
    pub(super) fn softmax(simd, scale: f32, scores: &mut Rows<S>) {
        for row in 0..scores.count {
            let row = scores.row_mut(row);
            let mut largest = row[0];
            for &score in row.iter() {
                largest = simd.max_f32s(largest, score);
            }
            let mut total = simd.splat(0.0);
            for score in row.iter_mut() {
                *score = exp(simd, simd.mul(simd.sub(*score, largest), simd.splat(scale)));
                total = simd.add(total, *score);
            }
            let share = simd.div_f32s(simd.splat(1.0), total);
            for score in row {
                *score = simd.mul(*score, share);
            }
        }
    }
}

kernel! {
    /// Turns the gradient at the pattern into the gradient at the unscaled scores.
    pub(super) fn softmax_back(simd, scale: f32, pattern: &Rows<S>, gradient: &mut Rows<S>) {
        for row in 0..pattern.count {
            let (pattern, slopes) = (pattern.row(row), gradient.row_mut(row));
            let mean = dot(simd, pattern, slopes);
            for (slope, &weight) in slopes.iter_mut().zip(pattern) {
                *slope = simd.mul(simd.mul(weight, simd.splat(scale)), simd.sub(*slope, mean));
            }
        }
    }
}
