//! A row of `f32`s in main memory, which both our own kernels and libtorch can read.

use std::{
    ops::{Deref, DerefMut},
    ptr::NonNull,
};

use tch::Tensor;

use data::Result;
use model::convert::host_values;

/// Like a `Vec`, it panics if memory runs out.
pub(super) struct HostRow {
    /// Owns the memory. It is never resized.
    tensor: Tensor,
    /// Kept beside the tensor, since the kernels ask for it in their inner loops.
    values: NonNull<[f32]>,
}

// SAFETY: the pointer is into memory that the tensor owns, and a tensor may move between threads.
#[allow(unsafe_code)]
unsafe impl Send for HostRow {}
// SAFETY: a shared reference only reads the values.
#[allow(unsafe_code)]
unsafe impl Sync for HostRow {}

impl HostRow {
    pub fn of(values: &[f32]) -> Self {
        let tensor = Tensor::from_slice(values);
        let first = NonNull::new(tensor.data_ptr().cast()).unwrap_or(NonNull::dangling());
        Self { values: NonNull::slice_from_raw_parts(first, tensor.numel()), tensor }
    }

    /// The values of a contiguous `f32` tensor, without a copy.
    pub fn over(mut tensor: Tensor) -> Result<Self> {
        Ok(Self { values: host_values(&mut tensor)?.into(), tensor })
    }

    /// A tensor over the same memory, which it keeps alive. It must not be used while the kernels run.
    pub fn share(&self) -> Tensor {
        self.tensor.shallow_clone()
    }
}

#[allow(unsafe_code)]
impl Deref for HostRow {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: the tensor holds this many aligned `f32`s in a row, and lives as long as `self`.
        unsafe { self.values.as_ref() }
    }
}

#[allow(unsafe_code)]
impl DerefMut for HostRow {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as in `deref`.
        unsafe { self.values.as_mut() }
    }
}
