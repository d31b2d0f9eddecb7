//! Tensors between Python and tch. Both wrap one object of one libtorch, so nothing is copied and gradients flow.
//!
//! A C++ `at::Tensor` is one counted pointer, which PyTorch calls `cdata`. The package imports this module only
//! beside the PyTorch that it was built for.

use lego_interp::tch::Tensor;
use pyo3::{
    Borrowed,
    exceptions::PyTypeError,
    prelude::*,
    sync::PyOnceLock,
    types::{IntoPyDict, PyType},
};

pub struct PyTensor(pub Tensor);

fn class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "torch", "Tensor")
}

impl<'py> FromPyObject<'_, 'py> for PyTensor {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if !object.is_instance(class(object.py())?)? {
            return Err(PyTypeError::new_err(format!(
                "expected a torch.Tensor, not {}",
                object.get_type().name()?
            )));
        }
        let mut cdata: usize = object.getattr("_cdata")?.extract()?;
        // SAFETY: `cdata` has the layout of an `at::Tensor`, and `object` keeps it alive while it is cloned.
        Ok(Self(unsafe { Tensor::clone_from_ptr((&raw mut cdata).cast()) }))
    }
}

impl<'py> IntoPyObject<'py> for PyTensor {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        // SAFETY: the pointer is to a live `at::Tensor`. PyTorch takes a count of its own before `self` is dropped.
        let cdata = unsafe { *self.0.as_ptr().cast::<usize>() };
        class(py)?.call((), Some(&[("cdata", cdata)].into_py_dict(py)?))
    }
}
