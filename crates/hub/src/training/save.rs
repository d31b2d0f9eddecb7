//! Writing a trained model under its family's stored names.

use std::path::Path;

use crate::{Checkpoint, Origin, families::SHARED_LAYERS, origin::StoredModel};
use data::{Result, error::require};
use model::Model;

impl Origin {
    /// The stored model with the weights of `trained`, but for any LoRA factors. Nothing is copied.
    fn holding(&self, trained: &Model) -> Result<StoredModel> {
        require!(!self.loading.bf16, "the model's weights were rounded to bf16; load it in f32 to train it");
        let (mut stored, parameters) = (self.whole.share(self.loading), trained.named_parameters());
        let own = parameters.iter().filter(|parameter| !parameter.is_low_rank());
        stored.tensors.adopt(own, |name| self.whole.tensors.packing(name))?;
        if stored.config[SHARED_LAYERS] == true {
            stored.tensors.repeat_first_layer()?;
        }
        Ok(stored)
    }

    fn write_whole(&self, trained: &Model, folder: &Path, hub_base: Option<&str>) -> Result<()> {
        let mut stored = self.holding(trained)?;
        stored.tensors.convert_to_f32()?;
        self.tokenizer_files.write(folder)?;
        stored.write(folder, hub_base)
    }
}

impl Checkpoint {
    /// A checkpoint of `trained`, which is this one's model with other values. It shares the memory of `trained`, and
    /// keeps none of this one's weights alive.
    pub fn with_weights(&self, trained: &Model) -> Result<Self> {
        let origin = self.stored()?;
        let whole = origin.holding(trained)?;
        let origin = Origin {
            base: whole.share(origin.loading),
            whole,
            tokenizer_files: origin.tokenizer_files.clone(),
            loading: origin.loading,
            on_hub: origin.on_hub.clone().filter(|_| origin.lora.is_some()),
            lora: origin.lora.clone(),
        };
        Ok(Self {
            source: self.source.clone(),
            settings: self.settings.clone(),
            model: trained.clone(),
            tokenizer: self.tokenizer.clone(),
            labels: self.labels.clone(),
            origin: Some(origin),
            snapshot: None,
            warnings: self.warnings.clone(),
            ..*self
        })
    }

    /// Writes `trained`, which is this checkpoint's model with other values, in f32: as a whole Hugging Face model, or
    /// with a LoRA as an adapter on `../step-0`. Equal weights give equal bytes. The folder may hold other files, and
    /// opens as a model only once all of the model is there.
    pub fn save(&self, trained: &Model, folder: &Path) -> Result<()> {
        let origin = self.stored()?;
        match &origin.lora {
            Some(lora) => self.write_adapter(lora, trained, folder),
            None => origin.write_whole(trained, folder, None),
        }
    }

    /// Writes a run's `step-0`: this checkpoint's own model, whole and without any LoRA factors.
    pub fn save_start(&self, folder: &Path) -> Result<()> {
        let origin = self.stored()?;
        origin.write_whole(&self.model, folder, origin.on_hub.as_deref().filter(|_| origin.lora.is_some()))
    }
}
