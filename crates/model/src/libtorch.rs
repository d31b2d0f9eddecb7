//! Safe wrappers of `libtorch.cpp`.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

use tch::{TchError, Tensor};
use torch_sys::C_tensor;

use data::Result;

unsafe extern "C" {
    fn lego_record_widened_product(
        product: *const C_tensor,
        x: *const C_tensor,
        weight: *const C_tensor,
        block_rows: i64,
    ) -> *const c_char;
    safe fn lego_free_gpu_memory(index: i64, bytes: &mut u64) -> *const c_char;
}

fn checked(error: *const c_char) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: an error is this thread's own buffer, which `snprintf` has ended with a zero.
    Err(TchError::Torch(unsafe { CStr::from_ptr(error) }.to_string_lossy().into_owned()).into())
}

/// Tells autograd that `product` is `x` times the transpose of `weight`, plus a constant. The backward pass widens
/// `block_rows` rows of `weight` at a time.
pub(super) fn record_widened_product(
    product: &Tensor,
    x: &Tensor,
    weight: &Tensor,
    block_rows: i64,
) -> Result<()> {
    // SAFETY: each pointer is to a live `at::Tensor`, of which the function takes its own count.
    checked(unsafe { lego_record_widened_product(product.as_ptr(), x.as_ptr(), weight.as_ptr(), block_rows) })
}

pub(super) fn free_gpu_memory(index: usize) -> Result<u64> {
    let mut bytes = 0;
    checked(lego_free_gpu_memory(index as i64, &mut bytes)).map(|()| bytes)
}
