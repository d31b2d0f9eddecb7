//! Attention on short inputs, where libtorch spends more time on copies than on arithmetic.
//!
//! Shapes: B inputs, H heads, N queries, K keys, P keys of a prefix, E head width. Further axes may stand before B.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tch::{Kind, Tensor};

use super::{
    Columns, InstructionSet,
    host::{are_plain_floats, filled, is_plain, memory},
    on_instructions, on_torch_threads,
    simd::{Isa, MAX_LANES, Vector, dot, kernel},
    softmax::softmax,
};
use data::Result;

/// With more keys, libtorch's matrix products are faster.
const MOST_KEYS: usize = 128;
/// Waking a thread is worth it for this many heads.
const LEAST_SHARE: usize = 16;

/// A batch may be several copies of a smaller one. The prefix and the mask may then be given once for all copies.
#[derive(Clone, Copy)]
pub struct ShortAttention<'a> {
    /// `[B, H, N, E]`.
    pub queries: &'a Tensor,
    /// Keys and values, `[B, H, K, E]`. They may have one head for each group of query heads.
    pub own: [&'a Tensor; 2],
    /// The keys and values that come before those, `[B, H, P, E]`.
    pub prefix: Option<[&'a Tensor; 2]>,
    /// `[B, 1, N or 1, P + K]`: true at the keys that a query cannot see.
    pub hidden: Option<&'a Tensor>,
    pub scale: f32,
    /// The score of a hidden key.
    pub masked_score: f32,
}

impl ShortAttention<'_> {
    /// The heads' outputs, `[B, H, N, E]`. In memory the heads stand side by side, as the output matrix reads them.
    pub fn outputs(&self, instructions: InstructionSet) -> Result<Option<Tensor>> {
        let parts = Vec::from_iter(self.prefix.into_iter().chain([self.own]));
        let floats = || [self.queries].into_iter().chain(parts.iter().flatten().copied());
        let is_readable = |tensor: &Tensor| tensor.dim() >= 4 && tensor.stride().last() == Some(&1);
        if !are_plain_floats(floats())?
            || !self.hidden.map_or(Ok(true), is_plain)?
            || !floats().chain(self.hidden).all(is_readable)
            || self.hidden.is_some_and(|hidden| hidden.kind() != Kind::Bool)
        {
            return Ok(None);
        }
        let flat = |tensor: &Tensor| Ok::<_, data::Error>(tensor.f_flatten(0, -4)?);
        let (floats, hidden) =
            (floats().map(flat).collect::<Result<Vec<_>>>()?, self.hidden.map(flat).transpose()?);
        let operands = Operands {
            queries: ByHead::of(&floats[0]),
            parts: floats[1..].chunks(2).map(|part| [ByHead::of(&part[0]), ByHead::of(&part[1])]).collect(),
            hidden: hidden.as_ref().map(ByHead::of),
            scale: self.scale,
            masked_score: self.masked_score,
        };
        let (mut shape, [inputs, heads, _, width]) = (self.queries.size(), operands.queries.sizes);
        let axes = shape.len();
        if !operands.fit() || self.own[0].size()[..self.own[0].dim() - 3] != shape[..axes - 3] {
            return Ok(None);
        }
        shape.swap(axes - 3, axes - 2);
        let outputs = filled(&shape, width, |output| {
            on_torch_threads(
                inputs * heads,
                LEAST_SHARE,
                &|share| on_instructions!(instructions, simd => attend(simd, &operands, share, output)),
            )
        })?;
        Ok(Some(outputs.f_transpose(-3, -2)?))
    }
}

/// A tensor `[B, H, rows, width]` whose last axis is contiguous.
struct ByHead<'a, T> {
    values: &'a [T],
    sizes: [usize; 4],
    steps: [usize; 3],
}

impl<'a, T: Pod> ByHead<'a, T> {
    fn of(tensor: &'a Tensor) -> Self {
        let (sizes, steps) = (tensor.size(), tensor.stride());
        let (sizes, steps) = (
            std::array::from_fn(|axis| sizes[axis] as usize),
            std::array::from_fn(|axis| steps[axis] as usize),
        );
        Self { values: memory(tensor), sizes, steps }
    }

    #[inline(always)]
    fn row(&self, input: usize, head: usize, row: usize) -> &'a [T] {
        &self.values[input * self.steps[0] + head * self.steps[1] + row * self.steps[2]..][..self.sizes[3]]
    }
}

struct Operands<'a> {
    queries: ByHead<'a, f32>,
    /// The keys and values of any prefix, and then the inputs' own.
    parts: Vec<[ByHead<'a, f32>; 2]>,
    hidden: Option<ByHead<'a, u8>>,
    scale: f32,
    masked_score: f32,
}

impl Operands<'_> {
    fn keys(&self) -> usize {
        self.parts.iter().map(|[keys, _]| keys.sizes[2]).sum()
    }

    /// Whether the shapes go together, and suit the kernel.
    fn fit(&self) -> bool {
        let [inputs, heads, queries, width] = self.queries.sizes;
        let part_fits = |[keys, values]: &[ByHead<'_, f32>; 2]| {
            let [own_inputs, groups, _, own_width] = keys.sizes;
            keys.sizes == values.sizes
                && own_width == width
                && inputs.is_multiple_of(own_inputs)
                && heads.is_multiple_of(groups)
        };
        let mask_fits = |hidden: &ByHead<'_, u8>| {
            let [own_inputs, own_heads, rows, keys] = hidden.sizes;
            inputs.is_multiple_of(own_inputs)
                && own_heads == 1
                && [1, queries].contains(&rows)
                && keys == self.keys()
        };
        self.keys() <= MOST_KEYS
            && width.is_multiple_of(MAX_LANES)
            && self.parts.iter().all(part_fits)
            && self.hidden.iter().all(mask_fits)
    }
}

kernel! {
    fn attend(simd, operands: &Operands<'_>, share: Range<usize>, output: &Columns<'_>) {
        let ([_, heads, queries, _], count) = (operands.queries.sizes, operands.keys());
        let (mut keys, mut values, all_visible) = (Vec::new(), Vec::new(), vec![0; count]);
        let mut pattern = vec![simd.splat(0.0); count.div_ceil(S::LANES)];
        for index in share {
            let (input, head) = (index / heads, index % heads);
            keys.clear();
            values.clear();
            for part in &operands.parts {
                let [own_inputs, groups, rows, _] = part[0].sizes;
                let (input, group) = (input % own_inputs, head / (heads / groups));
                for row in 0..rows {
                    keys.push(part[0].row(input, group, row));
                    values.push(cast_slice(part[1].row(input, group, row)));
                }
            }
            for row in 0..queries {
                let query = operands.queries.row(input, head, row);
                let hidden = match &operands.hidden {
                    Some(hidden) => hidden.row(input % hidden.sizes[0], 0, row % hidden.sizes[2]),
                    None => &all_visible,
                };
                pattern[(count - 1) / S::LANES] = simd.splat(f32::NEG_INFINITY);
                let scores: &mut [f32] = cast_slice_mut(&mut pattern);
                for ((score, key), &hidden) in scores.iter_mut().zip(&keys).zip(hidden) {
                    *score = if hidden == 0 { dot(simd, query, key) * operands.scale } else { operands.masked_score };
                }
                softmax(simd, &mut pattern);
                // SAFETY: each head of each input is in the share of only one thread.
                #[allow(unsafe_code)]
                let mixed = unsafe { output.part((input * queries + row) * heads + head, 0, usize::MAX) };
                let (fours, rest) = S::as_mut_simd_f32s(mixed).0.as_chunks_mut();
                for (at, sums) in fours.iter_mut().enumerate() {
                    *sums = weighted_sum::<S, 4>(simd, cast_slice(&pattern), &values, 4 * at);
                }
                for (at, sum) in (4 * fours.len()..).zip(rest) {
                    [*sum] = weighted_sum(simd, cast_slice(&pattern), &values, at);
                }
            }
        }
    }
}

/// Some vectors of the weighted sum of rows, from the vector `first` on.
#[inline(always)]
fn weighted_sum<S: Isa, const VECTORS: usize>(
    simd: S,
    weights: &[f32],
    rows: &[&[Vector<S>]],
    first: usize,
) -> [Vector<S>; VECTORS] {
    let mut sums = [simd.splat(0.0); VECTORS];
    for (&weight, row) in weights.iter().zip(rows) {
        for (sum, &value) in sums.iter_mut().zip(&row[first..][..VECTORS]) {
            *sum = simd.fma(simd.splat(weight), value, *sum);
        }
    }
    sums
}
