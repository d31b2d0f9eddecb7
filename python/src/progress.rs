//! Progress for a standard error that is no terminal.

use lego_interp::jobs;
use pyo3::prelude::*;

#[pyclass(frozen, module = "lego_interp._native")]
pub struct ProgressLog(jobs::ProgressLog);

#[pymethods]
impl ProgressLog {
    #[new]
    fn new() -> Self {
        Self(jobs::ProgressLog::default())
    }

    fn line(&self, share: f64, message: &str) -> Option<String> {
        self.0.line(share, message)
    }
}
