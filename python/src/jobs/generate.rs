//! Generation, with Python's hooks and its listener for new text.

use lego_interp::{
    Result,
    jobs::generate::{self as job, GenerateExtras, GenerateInput, NewText, StepHook},
    model::{Hook, Site, convert::to_tensor},
    ndarray::Array2,
    tch::{Device, Tensor},
};
use pyo3::prelude::*;

use super::{Job, PyModel, PyTexts, keywords};
use crate::{guard::Guard, hooks::PyHook, outcome::Outcome, tensor::PyTensor};

/// One model's packed matrices, kept between calls.
#[pyclass(frozen, module = "lego_interp._native")]
pub struct PackedCopy(job::PackedCopy);

#[pymethods]
impl PackedCopy {
    #[new]
    fn new() -> Self {
        Self(job::PackedCopy::default())
    }
}

/// The packed matrices, any `StepVisitor`, and any listener for new text.
type PyExtras<'py> = (Py<PackedCopy>, Option<Bound<'py, PyAny>>, Option<Py<PyAny>>);

/// Python's `StepVisitor`.
struct PyStepHook {
    hook: PyHook,
    guard: Guard,
    begin_step: Py<PyAny>,
    device: Device,
}

impl Hook for PyStepHook {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        self.hook.visit(site, tensor)
    }

    fn wants(&self, site: Site) -> bool {
        self.hook.wants(site)
    }
}

impl StepHook for PyStepHook {
    fn begin_step(&mut self, positions: Array2<i64>) -> Result<()> {
        let positions = PyTensor(to_tensor(positions.view(), self.device)?);
        self.guard.call(|py| self.begin_step.call1(py, (positions,)).map(drop))
    }
}

#[pyfunction]
pub fn generate(
    job: &Job,
    model: PyModel,
    texts: Option<PyTexts>,
    ids: Vec<Vec<i64>>,
    options: Bound<'_, PyAny>,
    extras: PyExtras<'_>,
) -> PyResult<Outcome> {
    let (packed, visitor, stream) = extras;
    let (py, options) = (options.py(), keywords(&options)?);
    let parts = |visitor: Bound<'_, PyAny>| {
        let names: Vec<String> = visitor.getattr("names")?.extract()?;
        PyResult::Ok((names, visitor.getattr("begin_step")?.unbind(), visitor.unbind()))
    };
    let visitor = visitor.map(parts).transpose()?;
    job.run(py, || {
        let (checkpoint, guard) = (model.get().pretrained()?, &job.guard);
        let mut hook = visitor.map(|(names, begin_step, visit)| PyStepHook {
            hook: PyHook::new(guard, checkpoint.model(), &names, visit),
            guard: guard.clone(),
            begin_step,
            device: checkpoint.model().device(),
        });
        let mut on_text = |new: NewText<'_>| match &stream {
            Some(stream) if !new.is_unchanged && !new.text.is_empty() => {
                guard.call(|py| stream.call1(py, (new.row, new.text)).map(drop))
            }
            _ => Ok(()),
        };
        let extras = GenerateExtras {
            packed: Some(&packed.get().0),
            hook: hook.as_mut().map(|hook| hook as _),
            on_text: Some(&mut on_text),
        };
        let run = |input: GenerateInput<'_>| job::generate(checkpoint, input, &options, extras, job);
        let report = match texts {
            None => run(GenerateInput::Ids(&ids)),
            Some(texts) => run(GenerateInput::Texts(&texts.read(Vec::new())?)),
        };
        Ok(report?.outcome())
    })
}
