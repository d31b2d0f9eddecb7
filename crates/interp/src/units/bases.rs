//! Opening the directions and dictionaries that a job's units name.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{AnyUnit, UnitName};
use crate::{
    dictionary::{Dictionary, FitReport, folder_of_file},
    probe::SavedDirection,
};
use data::Result;
use hub::Checkpoint;
use model::{Basis, Prompt};

/// The bases of one job. Each is opened once, and a dictionary's fit is then measured on the job's prompts.
pub struct Bases<'a> {
    checkpoint: &'a Checkpoint,
    prompts: &'a [Prompt],
    opened: Vec<Arc<dyn Basis>>,
    /// How well each dictionary fits. A report must show these, and the warnings.
    pub fits: Vec<FitReport>,
    pub warnings: Vec<String>,
}

/// Whether two spellings lead to one file or folder.
fn is_same(a: &str, b: &str) -> bool {
    a == b || matches!([a, b].map(|source| Path::new(source).canonicalize()), [Ok(a), Ok(b)] if a == b)
}

impl<'a> Bases<'a> {
    pub fn new(checkpoint: &'a Checkpoint, prompts: &'a [Prompt]) -> Self {
        Self { checkpoint, prompts, opened: Vec::new(), fits: Vec::new(), warnings: Vec::new() }
    }

    /// Opens a folder, a hub address or a dictionary's own file as a dictionary, and any other file as a direction.
    pub fn open(&mut self, source: &str) -> Result<Arc<dyn Basis>> {
        // A shell completes a folder's name with a slash.
        let source = source.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(source);
        let source = folder_of_file(source).unwrap_or(source);
        if let Some(basis) = self.opened.iter().find(|basis| is_same(basis.name(), source)) {
            return Ok(basis.clone());
        }
        let basis: Arc<dyn Basis> = if source.ends_with(".safetensors") || Path::new(source).is_file() {
            let direction = SavedDirection::open(source, self.checkpoint)?;
            self.warnings.extend(direction.warnings());
            Arc::new(direction)
        } else {
            let dictionary =
                Dictionary::open(source, self.checkpoint)?.into_basis(self.checkpoint, self.prompts)?;
            self.warnings.extend(dictionary.report.warnings.iter().cloned());
            self.fits.push(dictionary.report.clone());
            Arc::new(dictionary)
        };
        self.opened.push(basis.clone());
        Ok(basis)
    }

    pub fn open_all(&mut self, paths: &[PathBuf]) -> Result<Vec<Arc<dyn Basis>>> {
        paths.iter().map(|path| self.open(&path.to_string_lossy())).collect()
    }

    /// Refuses a unit that the model or the basis lacks.
    pub fn unit(&mut self, name: &UnitName) -> Result<AnyUnit> {
        match name {
            UnitName::Own(unit) => unit.check(&self.checkpoint.model).map(|()| AnyUnit::Own(*unit)),
            UnitName::Saved { source, member } => AnyUnit::in_basis(self.open(source)?, *member),
        }
    }

    pub fn units(&mut self, names: &[UnitName]) -> Result<Vec<AnyUnit>> {
        names.iter().map(|name| self.unit(name)).collect()
    }
}
