//! A checkpoint that is changed in every pass.

use std::sync::Arc;

use crate::Checkpoint;
use model::{Intervention, Model};

impl Checkpoint {
    /// The same weights, with an intervention that its name mentions. It is for measuring, and cannot be saved.
    #[must_use]
    pub fn with_intervention(&self, intervention: Arc<dyn Intervention>) -> Self {
        let model = Model { intervention: Some(intervention), ..self.model.clone() };
        Self {
            source: model.name_with_intervention(&self.source),
            settings: self.settings.clone(),
            model,
            tokenizer: self.tokenizer.clone(),
            labels: self.labels.clone(),
            origin: None,
            snapshot: self.snapshot.clone(),
            warnings: self.warnings.clone(),
            ..*self
        }
    }
}
