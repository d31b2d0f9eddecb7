//! A dictionary's features as the units of patching, ablation, circuits and steering.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tch::Tensor;

use super::{Dictionary, FitReport, SparseCoder};
use data::Result;
use hub::{Checkpoint, Kinship};
use model::{Basis, Prompt, Site};

/// A dictionary whose fit has been measured. Only such a dictionary is a basis.
#[derive(Debug)]
pub struct DictionaryBasis {
    pub report: FitReport,
    sites: [Site; 2],
    covers_first_token: bool,
    checksum: f64,
    /// Threads share a basis, and may not share a tensor.
    coder: Mutex<SparseCoder>,
}

impl Dictionary {
    /// Whether its files show that it was trained on `checkpoint` rather than on `other`.
    pub fn is_closer_to(&self, checkpoint: &Checkpoint, other: &Checkpoint) -> Result<bool> {
        let distance = |checkpoint| {
            let order = [Some(Kinship::Same), Some(Kinship::FineTuned), None, Some(Kinship::Other)];
            self.trained_on.kinship(checkpoint).map(|kinship| order.iter().position(|&own| own == kinship))
        };
        Ok(distance(checkpoint)? < distance(other)?)
    }

    /// Measures the fit on a job's prompts. Without any prompt, a language model writes its own text.
    pub fn into_basis(self, checkpoint: &Checkpoint, prompts: &[Prompt]) -> Result<DictionaryBasis> {
        Ok(DictionaryBasis {
            report: self.check(checkpoint, prompts)?,
            sites: [self.input, self.output],
            covers_first_token: self.trained_on.identity.is_none() && !self.trained_on.has_start_token,
            checksum: self.checksum,
            coder: Mutex::new(self.coder),
        })
    }
}

impl DictionaryBasis {
    /// The same features with the coder from [`Dictionary::for_relative`].
    #[must_use]
    pub fn with_coder_of(&self, dictionary: Dictionary) -> Self {
        Self { report: self.report.clone(), coder: Mutex::new(dictionary.coder), ..*self }
    }

    fn coder(&self) -> MutexGuard<'_, SparseCoder> {
        self.coder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Basis for DictionaryBasis {
    fn name(&self) -> &str {
        &self.report.name
    }

    fn reads(&self) -> Site {
        self.sites[0]
    }

    fn writes(&self) -> Site {
        self.sites[1]
    }

    /// A coder that normalizes each token gives activations in the site's own scale, so that a direction stays fixed.
    fn encode(&self, read: &Tensor) -> Result<Tensor> {
        let coder = self.coder();
        Ok(coder.output_scale(read)?.iter().try_fold(coder.encode(read)?, |all, scale| all.f_mul(scale))?)
    }

    fn encoder(&self) -> Result<Tensor> {
        self.coder().slopes()
    }

    fn decoder(&self) -> Result<Tensor> {
        Ok(self.coder().w_dec.shallow_clone())
    }

    fn bias(&self) -> Result<Tensor> {
        Ok(self.coder().b_dec.shallow_clone())
    }

    fn checksum(&self) -> Result<f64> {
        Ok(self.checksum)
    }

    fn covers_first_token(&self) -> bool {
        self.covers_first_token
    }

    fn warnings(&self) -> Vec<String> {
        self.report.warnings.clone()
    }
}
