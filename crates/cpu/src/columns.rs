//! A matrix of which each thread writes its own columns.

use std::marker::PhantomData;

pub struct Columns<'a> {
    first: *mut f32,
    rows: usize,
    width: usize,
    borrowed: PhantomData<&'a mut [f32]>,
}

// SAFETY: the only access is `part`, whose callers keep to their own places.
#[allow(unsafe_code)]
unsafe impl Sync for Columns<'_> {}

#[allow(unsafe_code)]
impl<'a> Columns<'a> {
    pub fn of(matrix: &'a mut [f32], width: usize) -> Self {
        Self { first: matrix.as_mut_ptr(), rows: matrix.len() / width, width, borrowed: PhantomData }
    }

    /// Up to `count` places of a row. Places outside the matrix are left out.
    ///
    /// # Safety
    /// Nothing else may use these places while the slice lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, row: usize, column: usize, count: usize) -> &mut [f32] {
        if row >= self.rows || column >= self.width {
            return &mut [];
        }
        let count = count.min(self.width - column);
        // SAFETY: these places are within one row of the matrix.
        unsafe { std::slice::from_raw_parts_mut(self.first.add(row * self.width + column), count) }
    }

    /// Values outside the matrix are padding, and are dropped.
    ///
    /// # Safety
    /// No other thread may use these places.
    #[inline(always)]
    pub unsafe fn write(&self, row: usize, column: usize, values: &[f32]) {
        // SAFETY: the caller has these places to itself.
        let places = unsafe { self.part(row, column, values.len()) };
        places.copy_from_slice(&values[..places.len()]);
    }
}
