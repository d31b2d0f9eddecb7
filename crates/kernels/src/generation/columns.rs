//! A matrix of which each thread writes its own columns.

use std::marker::PhantomData;

pub(super) struct Columns<'a> {
    first: *mut f32,
    rows: usize,
    width: usize,
    borrowed: PhantomData<&'a mut [f32]>,
}

// SAFETY: the only access is `write`, whose callers keep to their own places.
#[allow(unsafe_code)]
unsafe impl Sync for Columns<'_> {}

#[allow(unsafe_code)]
impl<'a> Columns<'a> {
    pub fn of(matrix: &'a mut [f32], width: usize) -> Self {
        Self { first: matrix.as_mut_ptr(), rows: matrix.len() / width, width, borrowed: PhantomData }
    }

    /// Values outside the matrix are padding, and are dropped.
    ///
    /// # Safety
    /// No other thread may write these places.
    #[inline(always)]
    pub unsafe fn write(&self, row: usize, column: usize, values: &[f32]) {
        if row < self.rows && column < self.width {
            let count = values.len().min(self.width - column);
            // SAFETY: these places are within one row of the matrix.
            unsafe {
                self.first.add(row * self.width + column).copy_from_nonoverlapping(values.as_ptr(), count)
            }
        }
    }
}
