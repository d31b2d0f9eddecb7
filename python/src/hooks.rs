//! A Python function as a hook.

use std::{collections::BTreeMap, fmt};

use lego_interp::{
    Result,
    model::{Hook, Input, Intervention, Model, NamedSite, Pass, Site},
    tch::Tensor,
};
use pyo3::prelude::*;

use crate::{
    guard::{Guard, exception},
    tensor::PyTensor,
};

/// The fields of Python's `Site`.
pub type SiteRow = (String, String, usize, bool, usize, i8);

/// The sites of a name, or else every name of every site.
pub fn sites(model: &Model, name: Option<&str>) -> PyResult<Vec<SiteRow>> {
    let found =
        name.map_or_else(|| Ok(model.named_sites()), |name| model.sites_named(name)).map_err(exception)?;
    Ok(found
        .into_iter()
        .map(|NamedSite { name, site, positions_first, group, turn, .. }| {
            (name, NamedSite::ours(site).name, site.layer(), positions_first, group, turn as i8)
        })
        .collect())
}

pub struct PyHook {
    guard: Guard,
    wanted: BTreeMap<Site, String>,
    /// Takes our name for a site and its tensor, and returns a tensor.
    visit: Py<PyAny>,
}

impl PyHook {
    pub fn new(guard: &Guard, model: &Model, names: &[String], visit: Py<PyAny>) -> Self {
        let wanted = model.own_names().filter(|named| names.contains(&named.name));
        Self { guard: guard.clone(), wanted: wanted.map(|named| (named.site, named.name)).collect(), visit }
    }

    /// Runs a model as far as the last site that this hook wants.
    pub fn run_through_last(&mut self, model: &Model, input: &Input) -> Result<()> {
        let Some(&last) = self.wanted.keys().next_back() else { return Ok(()) };
        Pass::new(model, input, self)?.run_through(last)
    }
}

impl Hook for PyHook {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        self.guard.call(|py| {
            Ok(self.visit.call1(py, (&self.wanted[&site], PyTensor(tensor)))?.extract::<PyTensor>(py)?.0)
        })
    }

    fn wants(&self, site: Site) -> bool {
        self.wanted.contains_key(&site)
    }
}

/// Hooks that stay on through a sweep. Their function also takes the prompts' ids and read-outs, and whether tokens
/// of answers follow the prompts.
pub struct PyIntervention {
    pub hook: PyHook,
    pub label: String,
}

impl fmt::Debug for PyIntervention {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "hooks at {}", self.label)
    }
}

impl Intervention for PyIntervention {
    fn name(&self) -> String {
        format!("{self:?}")
    }

    fn wants(&self, site: Site) -> bool {
        self.hook.wants(site)
    }

    fn apply(&self, site: Site, tensor: Tensor, prompts: &Input) -> Result<Tensor> {
        let PyHook { guard, wanted, visit } = &self.hook;
        let has_answers = match &prompts.branches {
            Some(branches) => branches.f_max()?.f_int64_value(&[])? > 0,
            None => false,
        };
        let [ids, readout] = [Some(&prompts.tokens), prompts.readout.as_ref()]
            .map(|tensor| tensor.map(|tensor| PyTensor(tensor.shallow_clone())));
        let arguments = (&wanted[&site], PyTensor(tensor), ids, readout, has_answers);
        guard.call(|py| Ok(visit.call1(py, arguments)?.extract::<PyTensor>(py)?.0))
    }
}
