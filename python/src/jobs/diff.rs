//! What changed between models, and whether a model has moved from a baseline.

use std::{path::PathBuf, sync::Mutex};

use lego_interp::{
    Error, Result,
    causal::Objective,
    jobs::{
        self, AnyModel, BaselineFile, CheckInputs, CheckedModel,
        diff::{CheckpointRow, DiffInputs, DiffModel, DiffModels, DiffOptions, SkillInput},
    },
    store::{OutputKind, Outputs},
    tch, text,
};
use pyo3::prelude::*;

use super::{Job, PyModel, PyPairs, PyTexts, keywords};
use crate::{guard::Guard, outcome::Outcome, text_model::TextModel};

#[derive(FromPyObject)]
pub enum PyDiffModel {
    Open(PyModel),
    Named(PathBuf),
}

fn read_skill(texts: Option<PyTexts>, pairs: Option<PyPairs>) -> Result<Option<SkillInput>> {
    let texts = texts.map(|texts| texts.read(Vec::new()).map(SkillInput::Texts)).transpose()?;
    SkillInput::either(texts, pairs.map(|pairs| pairs.read()).transpose()?)
}

/// The models and the paths of the circuit and the dictionary are arguments of their own, so that `_job.run` counts their paths as inputs.
#[pyfunction]
#[pyo3(signature = (job, texts, pairs, new_texts, new_pairs, function, circuit, dictionary, options, *models))]
#[allow(clippy::too_many_arguments)]
pub fn diff(
    job: &Job,
    texts: Option<PyTexts>,
    pairs: Option<PyPairs>,
    new_texts: Option<PyTexts>,
    new_pairs: Option<PyPairs>,
    function: Option<Py<PyAny>>,
    circuit: Option<PathBuf>,
    dictionary: Option<PathBuf>,
    options: Bound<'_, PyAny>,
    models: Vec<PyDiffModel>,
) -> PyResult<Outcome> {
    let (py, mut options) = (options.py(), keywords::<DiffOptions>(&options)?);
    (options.row.circuit, options.dictionary) = (circuit, dictionary);
    let threads = tch::get_num_threads();
    job.run(py, || {
        let inputs = DiffInputs {
            skill: read_skill(texts, pairs)?,
            new_skill: read_skill(new_texts, new_pairs)?,
            custom_objective: function.map(|function| job.objective(function)),
        };
        options
            .repair
            .save
            .iter()
            .try_for_each(|folder| Outputs::reading(&job.inputs).check(folder, OutputKind::NewFolder))?;
        let models = Vec::from_iter(models.iter().map(|model| match model {
            PyDiffModel::Open(model) => DiffModel::Open(model.get()),
            PyDiffModel::Named(name) => DiffModel::Named(name.clone()),
        }));
        // `Job::run` cannot tell from names that the models read text.
        if inputs.skill.is_some() || models.iter().any(DiffModel::is_run_on_text) {
            tch::set_num_threads(threads);
        }
        Ok(jobs::diff::diff(&DiffModels::new(&models)?, &inputs, &options, job)?.outcome())
    })
}

#[pyfunction]
pub fn forgetting(job: &Job, model: PyModel, options: Bound<'_, PyAny>) -> PyResult<Outcome> {
    let (py, options) = (options.py(), keywords(&options)?);
    let on_text =
        model.get().of_run_on_text().and_then(|open| Some((&open.snapshot.as_ref()?.run, open.loading())));
    job.run(py, || match on_text {
        Some((folder, loading)) => {
            Ok(jobs::forgetting_on_text(&text::Run::open(folder)?, loading, &options, job)?.outcome())
        }
        None => Ok(jobs::forgetting(model.get().snapshot()?.0, &options, job)?.outcome()),
    })
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct CheckKeywords {
    objective: Option<Objective>,
    save_baseline: Option<PathBuf>,
}

#[pyfunction]
#[allow(clippy::too_many_arguments)]
pub fn check(
    job: &Job,
    model: PyModel,
    mut texts: Option<PyTexts>,
    mut pairs: Option<PyPairs>,
    function: Option<Py<PyAny>>,
    baseline: Option<PathBuf>,
    options: Bound<'_, PyAny>,
    conditions: Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let (CheckKeywords { objective, save_baseline }, conditions) =
        (keywords(&options)?, keywords(&conditions)?);
    if let (Some(texts), Some(pairs)) = (&mut texts, &mut pairs) {
        [texts.0.columns, pairs.0.columns] = CheckInputs::share_columns(texts.0.columns.clone(), [true; 2]);
    }
    job.run(options.py(), || {
        save_baseline
            .iter()
            .try_for_each(|path| Outputs::reading(&job.inputs).check(path, OutputKind::Baseline))?;
        let file = BaselineFile::open(baseline, save_baseline)?;
        let inputs = CheckInputs {
            texts: texts.map(|texts| texts.read(Vec::new())).transpose()?,
            pairs: pairs.map(|pairs| pairs.read()).transpose()?,
            objective,
            custom_objective: function.map(|function| job.objective(function)),
        };
        let model = match model.get() {
            AnyModel::Pretrained(checkpoint) => CheckedModel::Pretrained(checkpoint),
            AnyModel::Snapshot(run, _) => CheckedModel::Run(run),
        };
        Ok(jobs::check(model, &inputs, file, &conditions)?.outcome())
    })
}

/// Checkpoints that are measured as training makes them.
#[pyclass(frozen, module = "lego_interp._native")]
pub struct Row {
    first: Py<TextModel>,
    row: Mutex<CheckpointRow>,
}

impl Row {
    fn locked<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut CheckpointRow) -> Result<T> + Send,
    ) -> PyResult<T> {
        let busy = |_| Error::Failed("a checkpoint is being measured; wait for it".to_owned());
        Guard::default().run(py, || work(&mut *self.row.try_lock().map_err(busy)?))
    }
}

#[pymethods]
impl Row {
    #[new]
    fn new(first: Py<TextModel>, examples: PyTexts, options: Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, options) = (options.py(), keywords(&options)?);
        let row = Guard::default().run(py, || {
            CheckpointRow::new(
                &first.get().0,
                2,
                &SkillInput::Texts(examples.read(Vec::new())?),
                None,
                &options,
            )
        })?;
        Ok(Self { first, row: row.into() })
    }

    fn add(&self, py: Python<'_>, later: &TextModel, label: &str) -> PyResult<()> {
        self.locked(py, |row| row.add(&self.first.get().0, &later.0, label))
    }

    fn outcome(&self, py: Python<'_>, warnings: Vec<String>) -> PyResult<Outcome> {
        self.locked(py, |row| row.outcome(&warnings).map(Outcome::new))
    }
}
