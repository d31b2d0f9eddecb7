//! Between arrays in main memory and libtorch's tensors.

use ndarray::{Array, ArrayView, Dimension};
use tch::{Device, Kind, Tensor, kind::Element};

use data::{Error, Result};

pub fn sizes(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&size| size as i64).collect()
}

/// Copies an array to a device. For a GPU the copy goes through pinned memory, so the host does not wait.
pub fn to_tensor<T: Element + Copy, D: Dimension>(
    array: ArrayView<'_, T, D>,
    device: Device,
) -> Result<Tensor> {
    let values: Vec<T> = array.iter().copied().collect();
    let tensor = Tensor::f_from_slice(&values)?.f_view(&sizes(array.shape())[..])?;
    Ok(match device {
        Device::Cpu => tensor,
        // `pin_memory` wraps this, and prints two warnings a call about the device that tch must pass it.
        _ => tensor.f_internal_pin_memory(device)?.f_to_device_(device, T::KIND, true, false)?,
    })
}

/// Copies a tensor's values to main memory as `f32`.
pub fn copy_out(tensor: &Tensor, values: &mut [f32]) -> Result<()> {
    let host = tensor.f_detach()?.f_to_device(Device::Cpu)?.f_to_kind(Kind::Float)?.f_contiguous()?;
    Ok(host.f_copy_data(values, values.len())?)
}

/// The memory of a contiguous `f32` tensor on the CPU, for code that is not libtorch's. While the slice lives, no
/// other tensor over the same memory may be used.
#[allow(unsafe_code)]
pub fn host_values(tensor: &mut Tensor) -> Result<&mut [f32]> {
    if tensor.device() != Device::Cpu || tensor.f_kind()? != Kind::Float || !tensor.is_contiguous() {
        return Err(Error::Torch("a contiguous f32 tensor on the CPU was expected".to_owned()));
    }
    Ok(match tensor.numel() {
        0 => &mut [],
        // SAFETY: the tensor holds this many aligned `f32`s in a row, and the borrow keeps them alive.
        count => unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr().cast(), count) },
    })
}

/// Whether no value is NaN or infinite. It makes no copy.
pub fn is_finite(tensor: &Tensor) -> Result<bool> {
    if tensor.numel() == 0 {
        return Ok(true);
    }
    // Both carry a NaN through.
    let ends = [tensor.f_amin(&[][..], false)?, tensor.f_amax(&[][..], false)?];
    Ok(to_vec(&Tensor::f_stack(&ends, 0)?)?.iter().all(|end| end.is_finite()))
}

pub fn to_vec(tensor: &Tensor) -> Result<Vec<f32>> {
    let mut values = vec![0.0; tensor.numel()];
    copy_out(tensor, &mut values)?;
    Ok(values)
}

pub fn to_array<D: Dimension>(tensor: &Tensor) -> Result<Array<f32, D>> {
    let shape: Vec<usize> = tensor.size().into_iter().map(|size| size as usize).collect();
    Array::from_shape_vec(&shape[..], to_vec(tensor)?)
        .and_then(Array::into_dimensionality)
        .map_err(|error| Error::Torch(format!("a tensor of shape {shape:?} was not expected: {error}")))
}

/// libtorch warns before it looks for the GPU, so this needs none. Its standard error is read from a second process.
#[test]
fn a_copy_to_a_gpu_prints_no_warning() {
    const CHILD: &str = "LEGO_INTERP_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return drop(to_tensor(ndarray::aview1(&[1f32]), Device::Cuda(0)));
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child.arg("a_copy_to_a_gpu_prints_no_warning").env(CHILD, "1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}
