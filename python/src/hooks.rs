//! A Python function as a hook.

use std::collections::BTreeMap;

use lego_interp::{
    Result,
    model::{Hook, Model, NamedSite, Site},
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
    let all = model.named_sites();
    let found = name.map_or_else(|| Ok(all.clone()), |name| model.sites_named(name)).map_err(exception)?;
    let own: BTreeMap<_, _> = all.into_iter().rev().map(|named| (named.site, named.name)).collect();
    Ok(found
        .into_iter()
        .map(|NamedSite { name, site, positions_first, group, turn, .. }| {
            (name, own[&site].clone(), site.layer(), positions_first, group, turn as i8)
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
        let wanted = model.named_sites().into_iter().filter(|named| names.contains(&named.name));
        Self { guard: guard.clone(), wanted: wanted.map(|named| (named.site, named.name)).collect(), visit }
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
