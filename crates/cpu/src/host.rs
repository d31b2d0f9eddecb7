//! A tensor's memory as a slice.

use std::sync::OnceLock;

use bytemuck::Pod;
use tch::{Device, Kind, Tensor};

use super::{Columns, share_out};
use data::Result;

/// Whether a kernel may read a tensor. A kernel would lose a gradient, and also the tangent of forward-mode autograd.
pub(super) fn is_plain(tensor: &Tensor) -> Result<bool> {
    Ok(tensor.device() == Device::Cpu
        && tensor.numel() > 0
        && !tensor.requires_grad()
        && has_memory(tensor)
        && !Tensor::f_internal_unpack_dual(tensor, 0)?.1.defined())
}

/// A hook may return a tensor with no memory of its own, such as a sparse one or one that `torch.func` has wrapped.
#[allow(unsafe_code)]
fn has_memory(tensor: &Tensor) -> bool {
    // SAFETY: the pointer is to a live tensor. Any error is a string from `strdup`, which is handed over to us.
    unsafe {
        let first = torch_sys::at_data_ptr(tensor.as_ptr().cast_mut());
        libc::free(torch_sys::get_and_reset_last_err().cast());
        !first.is_null()
    }
}

pub(super) fn are_plain_floats<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<bool> {
    tensors
        .into_iter()
        .try_fold(true, |all, tensor| Ok(all && tensor.kind() == Kind::Float && is_plain(tensor)?))
}

/// The memory from a tensor's first element to its last. The tensor must be [plain](is_plain).
#[allow(unsafe_code)]
pub(super) fn memory<T: Pod>(tensor: &Tensor) -> &[T] {
    assert!(tensor.device() == Device::Cpu && tensor.numel() > 0);
    assert_eq!(tensor.kind().elt_size_in_bytes(), size_of::<T>());
    let last: i64 = tensor.size().iter().zip(tensor.stride()).map(|(size, step)| (size - 1) * step).sum();
    // SAFETY: libtorch's strides are never negative, so this range is within the storage that the borrow keeps alive.
    unsafe { std::slice::from_raw_parts(tensor.data_ptr().cast(), last as usize + 1) }
}

/// A new f32 tensor, of which `fill` must write every place. `fill` sees it as rows of `width`.
#[allow(unsafe_code)]
pub(super) fn filled(
    shape: &[i64],
    width: usize,
    fill: impl FnOnce(&Columns<'_>) -> Result<()>,
) -> Result<Tensor> {
    let tensor = Tensor::f_empty(shape, (Kind::Float, Device::Cpu))?;
    if tensor.numel() > 0 {
        // SAFETY: the tensor is new and contiguous, so nothing else uses these places.
        let places = unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr().cast(), tensor.numel()) };
        fill(&Columns::of(places, width))?;
    }
    Ok(tensor)
}

/// A new tensor in main memory, which libtorch's threads fill `piece` elements at a time. `fill` gets the index of a
/// piece's first element, and the piece's bytes.
#[allow(unsafe_code)]
pub fn from_pieces(
    (shape, kind): (&[i64], Kind),
    piece: usize,
    fill: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
) -> Result<Tensor> {
    let (tensor, width) = (Tensor::f_empty(shape, (kind, Device::Cpu))?, kind.elt_size_in_bytes());
    if tensor.numel() == 0 {
        return Ok(tensor);
    }
    // SAFETY: the tensor is new and contiguous, so nothing else uses these bytes.
    let bytes = unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr().cast(), tensor.numel() * width) };
    prefer_huge_pages(bytes);
    let (pieces, error) = (bytes.chunks_mut(piece * width).zip((0..).step_by(piece)), OnceLock::new());
    share_out(pieces, &|| (), &|(), (bytes, first)| {
        drop(fill(first, bytes).map_err(|cause| error.set(cause)))
    })?;
    error.into_inner().map_or(Ok(tensor), Err)
}

/// Memory that is about to be written in full costs far less in huge pages, where the system gives them on request.
#[allow(unsafe_code, unused_variables)]
fn prefer_huge_pages(bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let before = bytes.as_ptr().align_offset(HUGE_PAGE).min(bytes.len());
        let length = (bytes.len() - before) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the advice changes no byte, and the pages lie within the slice.
        unsafe { libc::madvise(bytes[before..].as_mut_ptr().cast(), length, libc::MADV_HUGEPAGE) };
    }
}
