//! One snapshot of a LEGO run.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
};

use lego_interp::{
    Result,
    config::Config,
    inspect::Subject,
    jobs::{AnyModel, lego_snapshot},
    model::{Encoder, Input, Mode, Model},
    store::{Pick, Run},
    task::Chain,
    tch::{Device, Tensor},
};
use pyo3::prelude::*;
use serde_json::json;

use crate::{
    guard::{Guard, Shared},
    hooks::{PyHook, SiteRow, sites},
    tensor::PyTensor,
    weights::{Parameters, parameters},
};

/// Texts, each position's label, and the tensors of a batch in the order of its fields.
type Chains = (Vec<String>, Vec<Vec<String>>, Vec<PyTensor>);

#[pyclass(frozen, module = "lego_interp._native")]
pub struct RunModel {
    run: Run,
    step: u64,
    encoder: Shared<Encoder>,
    /// What it is, as JSON.
    #[pyo3(get)]
    about: String,
    /// Tells this snapshot from one that was later written in its place.
    #[pyo3(get)]
    fingerprint: u64,
}

fn fingerprint(subject: &Subject<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    json!(subject.config().task).to_string().hash(&mut hasher);
    subject.weights().values().iter().for_each(|value| value.to_bits().hash(&mut hasher));
    hasher.finish()
}

fn encoded(config: &Config, chains: &[Chain]) -> Result<Chains> {
    let (vocabulary, group) = (config.vocabulary(), config.story().group);
    let batch = vocabulary.encode(chains)?;
    let tables = [&batch.clause, &batch.role, &batch.readout, &batch.labels].map(Tensor::try_from);
    let tensors =
        [Tensor::try_from(&batch.tokens)].into_iter().chain(tables).map(|tensor| Ok(PyTensor(tensor?)));
    Ok((
        chains.iter().map(|chain| chain.text(&group)).collect(),
        (0..chains.len()).map(|input| vocabulary.position_labels(&batch, input)).collect(),
        tensors.collect::<Result<_>>()?,
    ))
}

impl RunModel {
    pub fn model(&self) -> &Model {
        self.encoder.model()
    }

    pub fn snapshot(&self) -> AnyModel<'_> {
        AnyModel::Snapshot(&self.run, Pick::Step(self.step))
    }
}

#[pymethods]
impl RunModel {
    #[new]
    fn new(py: Python<'_>, source: PathBuf, after: Option<usize>, step: Option<u64>) -> PyResult<Self> {
        Guard::default().run(py, || {
            let (run, named) = lego_snapshot(&source)?;
            let subject = Subject::new(
                &run,
                after.map(Pick::After).or(step.map(Pick::Step)).or(named).unwrap_or_default(),
                None,
            )?;
            let (encoder, step) = (Encoder::new(subject.weights(), Device::Cpu)?, subject.about().step);
            let (mut about, group) = (json!(subject.about()), run.config().story().group);
            about["classes"] = (0..group.order()).map(|element| group.name(element)).collect();
            (about["roles"], about["config"]) =
                (json!(run.config().task.encoding.roles()), json!(run.config()));
            about["folder"] =
                json!(run.location().canonicalize().ok().map(|path| path.to_string_lossy().into_owned()));
            let fingerprint = fingerprint(&subject);
            // The folder is named whole, so that it is still found from another working folder.
            let run = about["folder"].as_str().map_or(Ok(run.clone()), Run::open)?;
            Ok(Self { run, step, encoder: Shared(encoder), about: about.to_string(), fingerprint })
        })
    }

    /// Its layers, heads, width and neurons.
    fn sizes(&self) -> [usize; 4] {
        let model = self.encoder.model();
        [model.layers(), model.heads(), model.width(), model.neurons()]
    }

    fn parameters(&self) -> PyResult<Parameters> {
        parameters(self.encoder.model())
    }

    fn sites(&self, name: Option<&str>) -> PyResult<Vec<SiteRow>> {
        sites(self.encoder.model(), name)
    }

    fn test_chains(
        &self,
        py: Python<'_>,
        count: usize,
        on: Option<&str>,
        length: Option<usize>,
    ) -> PyResult<Chains> {
        Guard::default().run(py, || {
            let subject = Subject::new(&self.run, Pick::Step(self.step), on)?;
            let subject = length.into_iter().try_fold(subject, Subject::with_length)?;
            encoded(
                subject.config(),
                &Vec::from_iter(subject.test_inputs(count).chunks(subject.config())?.flatten()),
            )
        })
    }

    fn typed_chains(&self, py: Python<'_>, texts: Vec<String>) -> PyResult<Chains> {
        Guard::default().run(py, || {
            let group = self.run.config().story().group;
            encoded(
                self.run.config(),
                &texts.iter().map(|text| Chain::parse(text, &group)).collect::<Result<Vec<_>>>()?,
            )
        })
    }

    /// What limits the meaning of results on chains of a length.
    fn warnings(&self, clauses: usize) -> Vec<String> {
        self.run.config().warnings(clauses)
    }

    fn forward(
        &self,
        py: Python<'_>,
        ids: PyTensor,
        readout: PyTensor,
        names: Vec<String>,
        visit: Py<PyAny>,
        with_logits: bool,
    ) -> PyResult<Option<PyTensor>> {
        let (guard, input) = (Guard::default(), Input::new(ids.0).with_readout(readout.0));
        let (mut hook, encoder) = (PyHook::new(&guard, self.encoder.model(), &names, visit), &self.encoder);
        guard.run(py, move || {
            if with_logits {
                return Ok(Some(PyTensor(encoder.forward(&input, Mode::Eval, &mut hook)?)));
            }
            encoder.shape().check_length(input.tokens.size3()?.1 as usize)?;
            hook.run_through_last(encoder.model(), &input).map(|()| None)
        })
    }
}
