//! Heads, neurons, directions and features, for Python's hooks.

use std::sync::Arc;

use lego_interp::{
    Result,
    model::{self, NamedSite, View},
    tch::Tensor,
    units::{AnyUnit, Bases, UnitName},
};
use pyo3::prelude::*;

use crate::{
    guard::{Guard, exception},
    tensor::PyTensor,
    text_model::{TextModel, TokenRow},
};

/// Whether a name is one of a unit, and the path of any direction or dictionary that it names.
#[pyfunction]
pub fn unit_source(name: &str) -> (bool, Option<String>) {
    match name.parse() {
        Ok(UnitName::Saved { source, .. }) => (true, Some(source)),
        parsed => (parsed.is_ok(), None),
    }
}

/// A direction or a dictionary, opened for one model.
#[pyclass(frozen, module = "lego_interp._native")]
pub struct Basis {
    basis: Arc<dyn model::Basis>,
    #[pyo3(get)]
    warnings: Vec<String>,
}

#[pymethods]
impl Basis {
    /// A dictionary's fit is measured on `rows`.
    #[new]
    fn new(py: Python<'_>, model: &TextModel, source: &str, rows: Vec<TokenRow>) -> PyResult<Self> {
        Guard::default().run(py, || {
            let prompts = model.prompts(&rows)?;
            let mut bases = Bases::new(&model.0, &prompts);
            Ok(Self { basis: bases.open(source)?, warnings: bases.warnings })
        })
    }
}

#[pyclass(frozen, module = "lego_interp._native")]
pub struct Unit {
    view: View,
    /// `None` stands for all the features of a dictionary.
    unit: Option<AnyUnit>,
}

fn returned(tensor: Result<Tensor>) -> PyResult<PyTensor> {
    tensor.map(PyTensor).map_err(exception)
}

#[pymethods]
impl Unit {
    /// `basis` is the one that the name has as its source.
    #[new]
    fn new(model: &TextModel, name: &str, basis: Option<&Basis>) -> PyResult<Self> {
        let name = name.parse().map_err(exception)?;
        let unit = match (&name, basis) {
            (UnitName::Saved { member: None, .. }, Some(Basis { basis, .. }))
                if basis.size().map_err(exception)? > 1 =>
            {
                return Ok(Self { view: View::Features(basis.clone()), unit: None });
            }
            (&UnitName::Saved { member, .. }, Some(Basis { basis, .. })) => {
                AnyUnit::in_basis(basis.clone(), member)
            }
            _ => Bases::new(&model.0, &[]).unit(&name),
        };
        unit.map(|unit| Self { view: unit.view(), unit: Some(unit) }).map_err(exception)
    }

    /// Our names for the site that is read, and for the site that is changed.
    fn sites(&self) -> [String; 2] {
        self.view.sites().map(|site| NamedSite::ours(site).name)
    }

    fn layer(&self) -> usize {
        self.view.site().layer()
    }

    fn is_own(&self) -> bool {
        self.view.basis().is_none()
    }

    fn is_one_number(&self) -> bool {
        self.unit.as_ref().is_some_and(AnyUnit::has_one_direction)
    }

    fn shares_values_with(&self, other: &Self) -> bool {
        self.view == other.view
    }

    /// The values that hold the unit's activation, from the tensors at its two sites.
    fn values(&self, read: PyTensor, written: PyTensor) -> PyResult<PyTensor> {
        returned(self.view.values_of(&[read.0, written.0]))
    }

    fn activation(&self, values: PyTensor) -> PyResult<PyTensor> {
        returned(self.unit.iter().try_fold(values.0, |values, unit| unit.activation(&values)))
    }

    fn with_activation(&self, values: PyTensor, activation: PyTensor) -> PyResult<PyTensor> {
        returned(self.unit.iter().try_fold(activation.0, |new, unit| unit.with_activation(&values.0, &new)))
    }

    /// The site's tensor after the values have gone from `old` to `new`.
    fn changed(&self, at_site: PyTensor, old: PyTensor, new: PyTensor) -> PyResult<PyTensor> {
        returned(self.view.changed(&at_site.0, &old.0, &new.0))
    }
}
