//! Texts and pairs as `_inputs.py` hands them over.

use std::path::PathBuf;

use lego_interp::{
    Error, Result,
    jobs::PairsInput,
    prompts::{Columns, Corpus, TextPairs, Texts},
};
use pyo3::prelude::*;

use crate::guard::exception;

pub struct Given {
    /// A file, or a task's name. Without one, there are rows in memory.
    file: Option<PathBuf>,
    /// What reports call the rows.
    source: String,
    /// The rows as JSON Lines.
    rows: String,
    pub columns: Columns,
}

impl Given {
    /// A derived conversion would hide a fault in `columns` behind a `TypeError`.
    fn of(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let columns: Option<Columns> = pythonize::depythonize(&given.getattr("columns")?)
            .map_err(|error| exception(Error::Usage(format!("columns: {error}"))))?;
        Ok(Self {
            file: given.getattr("file")?.extract()?,
            source: given.getattr("source")?.extract()?,
            rows: given.getattr("rows")?.extract()?,
            columns: columns.unwrap_or_default(),
        })
    }
}

pub struct PyTexts(pub Given);

impl FromPyObject<'_, '_> for PyTexts {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Given::of(given).map(Self)
    }
}

impl PyTexts {
    pub fn read(self, seconds: Vec<String>) -> Result<Texts> {
        let Given { file, source, rows, columns } = self.0;
        let texts =
            file.map_or_else(|| Texts::parse(&source, &rows, &columns), |path| Texts::read(&path, &columns))?;
        Ok(Texts { seconds, ..texts })
    }

    /// The texts, for a job that reads a file of any size one text at a time.
    pub fn corpus(self) -> Result<Corpus> {
        match &self.0.file {
            Some(path) => Corpus::open(path, &self.0.columns),
            None => self.read(Vec::new()).map(Corpus::from),
        }
    }
}

pub struct PyPairs(pub Given);

impl FromPyObject<'_, '_> for PyPairs {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Given::of(given).map(Self)
    }
}

impl PyPairs {
    pub fn read(&self) -> Result<PairsInput> {
        let Given { file, source, rows, columns } = &self.0;
        match file {
            Some(name) => PairsInput::read(name, columns),
            None => TextPairs::parse(source, rows, columns).map(PairsInput::Given),
        }
    }
}
