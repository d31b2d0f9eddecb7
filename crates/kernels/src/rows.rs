//! Matrices whose elements are vectors.

use std::{marker::PhantomData, ops::Range};

use bytemuck::{cast_slice, cast_slice_mut};

use super::simd::{Isa, Vector, kernel};

const CACHE_LINE: usize = 64;

/// A row-major matrix of vectors, usually `[position, feature]`. It only ever grows, so a buffer that
/// has seen one step never allocates again.
///
/// Rows are padded to a whole number of `LANES`, so that kernels can read and write past the width;
/// what the padding holds never reaches a result.
pub(super) struct Rows<S> {
    storage: Vec<f32>,
    /// Where the first row begins: at the first cache line, or later in a [`Rows::window`].
    start: usize,
    pub count: usize,
    pub width: usize,
    pub stride: usize,
    simd: PhantomData<S>,
}

impl<S> Default for Rows<S> {
    fn default() -> Self {
        Self { storage: Vec::new(), start: 0, count: 0, width: 0, stride: 0, simd: PhantomData }
    }
}

impl<S: Isa> Rows<S> {
    /// Takes a new shape. The contents are kept if the shape is the same, and zero if the buffer is new.
    pub fn reshape(&mut self, count: usize, width: usize) {
        // One more cache line keeps a column's elements out of each other's cache sets.
        self.stride = width.next_multiple_of(S::LANES) + CACHE_LINE / size_of::<Vector<S>>();
        (self.count, self.width) = (count, width);
        let floats = count * self.stride * S::LANES;
        if self.storage.len() < self.start + floats {
            self.storage = vec![0.0; floats + CACHE_LINE / size_of::<f32>()];
            self.start = self.storage.as_ptr().align_offset(CACHE_LINE);
        }
    }

    /// Makes room for `count` rows, and stands for only some of them until the next call. The others are kept.
    pub fn window(&mut self, count: usize, width: usize, shown: Range<usize>) {
        self.start = self.storage.as_ptr().align_offset(CACHE_LINE);
        self.reshape(count, width);
        self.start += shown.start * self.stride * S::LANES;
        self.count = shown.len();
    }

    pub fn zero(&mut self) {
        cast_slice_mut::<_, f32>(self.all_mut()).fill(0.0);
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.reshape(other.count, other.width);
        self.all_mut().copy_from_slice(other.all());
    }

    /// Adds a matrix of the same shape.
    pub fn add(&mut self, simd: S, other: &Self) {
        add_rows(simd, self, other);
    }

    /// All rows, padding included.
    #[inline(always)]
    pub fn all(&self) -> &[Vector<S>] {
        cast_slice(&self.storage[self.start..][..self.count * self.stride * S::LANES])
    }

    #[inline(always)]
    pub fn all_mut(&mut self) -> &mut [Vector<S>] {
        cast_slice_mut(&mut self.storage[self.start..][..self.count * self.stride * S::LANES])
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[Vector<S>] {
        &self.all()[row * self.stride..][..self.width]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [Vector<S>] {
        let range = row * self.stride..row * self.stride + self.width;
        &mut self.all_mut()[range]
    }

    /// One sequence's values in a row.
    pub fn lane(&self, row: usize, lane: usize) -> impl Iterator<Item = f32> {
        cast_slice::<_, f32>(self.row(row)).chunks_exact(S::LANES).map(move |lanes| lanes[lane])
    }

    pub fn lane_mut(&mut self, row: usize, lane: usize) -> impl Iterator<Item = &mut f32> {
        cast_slice_mut::<_, f32>(self.row_mut(row))
            .chunks_exact_mut(S::LANES)
            .map(move |lanes| &mut lanes[lane])
    }

    /// Takes, for each sequence, the rows of `source` that `chosen`, `[row, lane]`, names.
    pub fn gather(&mut self, simd: S, source: &Self, chosen: &[usize]) {
        self.reshape(chosen.len() / S::LANES, source.width);
        move_lanes(simd, chosen, true, source, self);
    }

    /// The gradient of [`Rows::gather`] from a source of `count` rows.
    pub fn scatter(&mut self, simd: S, gathered: &Self, chosen: &[usize], count: usize) {
        self.reshape(count, gathered.width);
        self.zero();
        move_lanes(simd, chosen, false, gathered, self);
    }
}

kernel! {
    /// Copies lanes from the chosen rows, or adds lanes to them. The lanes that choose one row move together.
    fn move_lanes(simd, chosen: &[usize], gathers: bool, source: &Rows<S>, target: &mut Rows<S>) {
        for (row, lanes) in chosen.chunks_exact(S::LANES).enumerate() {
            let wanted = simd.load_positions(lanes);
            for (lane, &place) in lanes.iter().enumerate() {
                if lanes[..lane].contains(&place) {
                    continue;
                }
                let moves = simd.equal_f32s(wanted, simd.splat(place as f32));
                let (from, to) = if gathers { (place, row) } else { (row, place) };
                for (target, &value) in target.row_mut(to).iter_mut().zip(source.row(from)) {
                    *target = simd.select_f32s(moves, if gathers { value } else { simd.add(*target, value) }, *target);
                }
            }
        }
    }
}

kernel! {
    fn add_rows(simd, sums: &mut Rows<S>, terms: &Rows<S>) {
        for row in 0..sums.count {
            for (sum, &term) in sums.row_mut(row).iter_mut().zip(terms.row(row)) {
                *sum = simd.add(*sum, term);
            }
        }
    }
}

/// `0..count` in threes, which is what the registers hold; a last four goes as two and two, since a
/// group of one would leave the multipliers half idle.
#[inline(always)]
pub(super) fn threes(count: usize) -> impl Iterator<Item = Range<usize>> {
    let group = move |start: usize| match count - start {
        0 => None,
        4 => Some(start..start + 2),
        left => Some(start..start + left.min(3)),
    };
    std::iter::successors(group(0), move |last| group(last.end))
}

/// `0..count` in the fewest groups of at most `most`, all of nearly one size.
#[inline(always)]
pub(super) fn groups(count: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let groups = count.div_ceil(most);
    (0..groups).map(move |group| group * count / groups..(group + 1) * count / groups)
}

/// Calls a function that is generic over the size of one of the [`threes`], or of a group of [`Isa::ROWS`].
macro_rules! by_size {
    (rows $size:expr, $function:ident::<S $(, $constant:tt)*>($($argument:expr),* $(,)?)) => {
        match $size {
            6 if const { S::ROWS == 6 } => $function::<S, 6 $(, $constant)*>($($argument),*),
            5 if const { S::ROWS == 6 } => $function::<S, 5 $(, $constant)*>($($argument),*),
            4 if const { S::ROWS == 6 } => $function::<S, 4 $(, $constant)*>($($argument),*),
            size => by_size!(size, $function::<S $(, $constant)*>($($argument),*)),
        }
    };
    ($size:expr, $function:ident::<S $(, $constant:tt)*>($($argument:expr),* $(,)?)) => {
        match $size {
            3 => $function::<S, 3 $(, $constant)*>($($argument),*),
            2 => $function::<S, 2 $(, $constant)*>($($argument),*),
            _ => $function::<S, 1 $(, $constant)*>($($argument),*),
        }
    };
}

pub(super) use by_size;

/// Declares a struct of buffers that all start empty, which `derive` would only do for `S: Default`.
macro_rules! buffers {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $visibility:vis $field:ident: $type:ty,)+ }) => {
        $(#[$doc])*
        pub(super) struct $name<S> {
            $($(#[$field_doc])* $visibility $field: $type,)+
        }

        impl<S> Default for $name<S> {
            fn default() -> Self {
                Self { $($field: Default::default(),)+ }
            }
        }
    };
}

pub(super) use buffers;
