//! A pretrained model with its tokenizer.

use std::path::PathBuf;

use lego_interp::{
    Result,
    hub::{Checkpoint, Loading},
    model::Prompt,
    observe::{Padding, padded},
    store::{folder_name, split_snapshot},
    tch::Device,
};
use pyo3::prelude::*;

use crate::{
    guard::{Guard, Shared, exception},
    hooks::{PyHook, SiteRow, sites},
    tensor::PyTensor,
    weights::{Parameters, parameters},
};

/// Each text's ids and token types, and any warnings.
type Tokenized = (Vec<[Vec<u32>; 2]>, Vec<String>);

/// One input's ids, and any token types and positions.
pub type TokenRow = (Vec<i64>, Option<Vec<i64>>, Option<Vec<i64>>);

#[pyfunction]
pub fn reads_text(source: PathBuf) -> bool {
    lego_interp::hub::is_pretrained(source)
}

/// Whether a name ends in a snapshot, as `RUN@after-1` does.
#[pyfunction]
pub fn names_snapshot(source: PathBuf) -> bool {
    let is_run = !lego_interp::hub::is_pretrained(&source) || lego_interp::hub::text_run(&source).is_some();
    is_run && split_snapshot(&source).1.is_some()
}

#[pyfunction]
pub fn is_run_on_text(source: PathBuf) -> bool {
    lego_interp::hub::text_run(source).is_some()
}

#[pyclass(frozen, module = "lego_interp._native")]
pub struct TextModel(pub Shared<Checkpoint>);

impl TextModel {
    pub fn prompts(&self, rows: &[TokenRow]) -> Result<Vec<Prompt>> {
        let prompt = |(ids, types, positions): &TokenRow| {
            self.0.prompt_of_ids(ids, types.as_deref(), positions.as_deref())
        };
        rows.iter().map(prompt).collect()
    }
}

#[pymethods]
impl TextModel {
    #[new]
    fn new(
        py: Python<'_>,
        source: PathBuf,
        name: Option<&str>,
        cuda: Option<usize>,
        bf16: bool,
        start_token: bool,
        chat: bool,
    ) -> PyResult<Self> {
        let mut loading = Loading::default();
        (loading.device, loading.bf16, loading.start_token) =
            (cuda.map_or(Device::Cpu, Device::Cuda), bf16, start_token);
        loading.chat = chat;
        let mut checkpoint = Guard::default().run(py, || Checkpoint::open_after(None, source, loading))?;
        // The run is named whole, so that it is still found from another working folder.
        if let Some(snapshot) = &mut checkpoint.snapshot {
            snapshot.run = std::path::absolute(&snapshot.run)?;
        }
        Ok(Self(Shared(name.into_iter().fold(checkpoint, Checkpoint::named))))
    }

    /// Its layers, heads, width and neurons.
    fn sizes(&self) -> [usize; 4] {
        let model = self.0.model();
        [model.layers(), model.heads(), model.width(), model.neurons()]
    }

    /// The tokens of one batch on this model's device, for inputs of some length. Each token has its logits too.
    fn batch_tokens(&self, on_cpu: usize, length: usize) -> PyResult<usize> {
        let model = self.0.model();
        let classes = model.head().map_or(0, |head| head.logits.weight.size()[0] as usize);
        model.batch_tokens(on_cpu, length, classes).map_err(exception)
    }

    /// The name, label and step of the snapshot, if the model is one of a run.
    fn snapshot(&self) -> Option<(String, String, u64)> {
        let snapshot = self.0.snapshot.as_ref()?;
        Some((
            format!("{}@{}", folder_name(&snapshot.run), snapshot.label),
            snapshot.label.clone(),
            snapshot.step,
        ))
    }

    fn digest(&self, py: Python<'_>) -> PyResult<String> {
        Guard::default().run(py, || self.0.digest())
    }

    fn is_causal(&self) -> bool {
        self.0.model().is_causal()
    }

    fn output(&self) -> Option<&'static str> {
        self.0.model().output().ok().map(|output| output.name())
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings().to_vec()
    }

    fn on_gpu(&self) -> bool {
        self.0.model().device() != Device::Cpu
    }

    fn parameters(&self) -> PyResult<Parameters> {
        parameters(self.0.model())
    }

    fn sites(&self, name: Option<&str>) -> PyResult<Vec<SiteRow>> {
        sites(self.0.model(), name)
    }

    fn tokenize(&self, py: Python<'_>, texts: Vec<String>, seconds: Vec<String>) -> PyResult<Tokenized> {
        Guard::default().run(py, || {
            let prompts = self.0.prompts(&texts, &seconds)?;
            let rows = prompts.iter().map(|prompt| [prompt.tokens().to_vec(), prompt.types().to_vec()]);
            Ok((rows.collect(), self.0.warnings_about(&prompts)))
        })
    }

    fn ids_of(&self, text: &str) -> PyResult<Vec<u32>> {
        self.0.ids_of(text).map_err(exception)
    }

    fn texts_of(&self, ids: Vec<u32>) -> Vec<String> {
        self.0.readable(&ids)
    }

    fn class_names(&self, ids: Vec<u32>) -> Vec<String> {
        ids.into_iter().map(|id| self.0.class_name(id)).collect()
    }

    fn forward(
        &self,
        py: Python<'_>,
        rows: Vec<TokenRow>,
        pads_left: bool,
        names: Vec<String>,
        visit: Py<PyAny>,
        with_logits: bool,
    ) -> PyResult<Option<PyTensor>> {
        let (guard, padding) = (Guard::default(), if pads_left { Padding::Left } else { Padding::Right });
        let mut hook = PyHook::new(&guard, self.0.model(), &names, visit);
        guard.run(py, || {
            let prompts = self.prompts(&rows)?;
            if !with_logits {
                let mut input = padded(self.0.model(), &prompts, padding)?;
                input.readout = None;
                return hook.run_through_last(self.0.model(), &input).map(|()| None);
            }
            Ok(lego_interp::observe::logits(&self.0, &prompts, padding, &mut hook)?.map(PyTensor))
        })
    }
}
