//! Opening a pretrained model by whatever a user calls it.

use std::path::{Path, PathBuf};

use crate::{Checkpoint, Loading, RunSnapshot, text_run, trainable::ImportedModel};
use data::{
    Result,
    error::require,
    store::{IMPORT_MANIFEST, RUN_MANIFEST, places},
};

/// A pretrained model's folder holds one of these files.
const MODEL_FILES: [&str; 3] = ["config.json", "adapter_config.json", IMPORT_MANIFEST];

fn folder_holding(model: &Path, files: &[&str]) -> Option<PathBuf> {
    places(model).into_iter().find(|folder| files.iter().any(|file| folder.join(file).exists()))
}

fn is_on_hub(model: &Path) -> bool {
    model.to_string_lossy().starts_with("hf:")
}

fn is_training_run(model: &Path) -> bool {
    folder_holding(model, &[RUN_MANIFEST]).is_some()
}

/// Whether a name leads to a model that reads text: a pretrained one, or a snapshot of a run on text. A LEGO run does not.
pub fn is_pretrained(model: impl AsRef<Path>) -> bool {
    let model = model.as_ref();
    is_on_hub(model)
        || text_run(model).is_some()
        || !is_training_run(model) && folder_holding(model, &MODEL_FILES).is_some()
}

impl Checkpoint {
    /// Opens `hf:NAME[@REVISION]`; or a Hugging Face folder, a LoRA adapter, an import or a [`RunSnapshot`], by its path or
    /// its name under `checkpoints/`. A model that is too large for this machine, or has a setting that is not implemented, is
    /// refused before its weights are fetched. Once it is open, changing its files does not change it.
    pub fn open(model: impl AsRef<Path>, loading: Loading) -> Result<Self> {
        Self::open_after(None, model, loading)
    }

    pub fn of_snapshot(snapshot: RunSnapshot, loading: Loading) -> Result<Self> {
        let folder = snapshot.folder();
        require!(
            folder.is_dir(),
            "{} is missing, so {} cannot be opened; copy the run again",
            folder.display(),
            snapshot.name
        );
        let checkpoint =
            Self::of_hugging_face(&folder.to_string_lossy(), None, loading)?.named(&snapshot.name);
        Ok(Self { snapshot: Some(snapshot), ..checkpoint })
    }

    /// [`Checkpoint::open`] for one of several checkpoints of a model. An adapter is applied to the `earlier`
    /// checkpoint's weights, unless it names another revision of that model. A model without a tokenizer takes the
    /// earlier checkpoint's.
    pub fn open_after(earlier: Option<&Self>, model: impl AsRef<Path>, loading: Loading) -> Result<Self> {
        let model = model.as_ref();
        if let Some(snapshot) = RunSnapshot::find(model)? {
            return Self::of_snapshot(snapshot, loading);
        }
        let source = match folder_holding(model, &MODEL_FILES) {
            Some(folder) if folder.join(IMPORT_MANIFEST).exists() => {
                return ImportedModel::open(folder)?.checkpoint(loading);
            }
            Some(folder) => folder,
            None => {
                require!(
                    is_on_hub(model) || model.exists() && !is_training_run(model),
                    "`{0}` is no imported model and no Hugging Face folder, so it reads no text; write hf:{0} for a model \
                     on the hub, or give a training run an input of its own task with `attn --input`",
                    model.display()
                );
                model.to_owned()
            }
        };
        Self::of_hugging_face(&source.to_string_lossy(), earlier, loading)
    }
}
