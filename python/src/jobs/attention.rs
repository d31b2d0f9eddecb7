//! What a model attends to.

use lego_interp::{
    jobs::{self},
    tch::Device,
};
use pyo3::prelude::*;

use super::{Job, PyModel, PyTexts, keywords};
use crate::{outcome::Outcome, text_model::TextModel};

#[pyfunction]
pub fn attn(
    job: &Job,
    model: PyModel,
    texts: Option<PyTexts>,
    seconds: Vec<String>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    job.run(py, || {
        let texts = texts.map(|texts| texts.read(seconds)).transpose()?;
        Ok(jobs::attention(model.get(), &model.get().short_name(), texts.as_ref(), &options)?.outcome())
    })
}

#[pyfunction]
pub fn view(
    job: &Job,
    model: PyModel,
    other: Option<PyModel>,
    texts: Option<PyTexts>,
    seconds: Vec<String>,
    options: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    job.run(py, || {
        let texts = texts.map(|texts| texts.read(seconds)).transpose()?;
        let mut models = vec![(model.get().short_name(), model.get())];
        if let Some(other) = &other {
            let name = other.get().short_name();
            models.push((
                if name == models[0].0 { format!("{name} (2)") } else { name.to_owned() },
                other.get(),
            ));
        }
        Ok(jobs::view(&models, texts.as_ref(), &options)?.outcome())
    })
}

/// The `device`, `precision`, `start_token` and `chat` that `load` would need to run another model as this one is run.
#[pyfunction]
pub fn loading_of(checkpoint: &TextModel) -> (String, &'static str, bool, bool) {
    let model = checkpoint.0.model();
    let device =
        if let Device::Cuda(index) = model.device() { format!("cuda:{index}") } else { "cpu".to_owned() };
    (
        device,
        if model.is_bf16() { "bf16" } else { "f32" },
        checkpoint.0.start_token.is_some(),
        checkpoint.0.chat,
    )
}
