//! Token classifiers of LEGO chains, from and to Hugging Face's BERT and ALBERT.

mod classifier;
mod export;
mod import;

pub use export::export;
pub use import::{Import, Imported};

// MOVED: crate::lego::exchange::is_pretrained=hub::is_pretrained
pub use hub::is_pretrained;

use std::path::Path;

use data::Result;
use hub::{Checkpoint, Loading, trainable::ImportedModel};

// SHIM: call `Checkpoint::open`.
pub fn open(model: impl AsRef<Path>, loading: Loading) -> Result<Checkpoint> {
    Checkpoint::open(model, loading)
}

// SHIM: call `Checkpoint::open_after`.
pub fn open_after(
    earlier: Option<&Checkpoint>,
    model: impl AsRef<Path>,
    loading: Loading,
) -> Result<Checkpoint> {
    Checkpoint::open_after(earlier, model, loading)
}

// SHIM: use `hub::trainable::ImportedModel`, and `read_weights(&import.weights_file(), import.shape())`.
pub struct TextModel(ImportedModel);

impl TextModel {
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        ImportedModel::open(model).map(Self)
    }

    pub fn known_names() -> Vec<String> {
        ImportedModel::known_names()
    }

    pub fn weights(&self) -> Result<model::Weights> {
        train::runs::read_weights(&self.weights_file(), self.shape())
    }
}

impl std::ops::Deref for TextModel {
    type Target = ImportedModel;

    fn deref(&self) -> &ImportedModel {
        &self.0
    }
}
