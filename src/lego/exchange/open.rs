//! Opening a model by whatever a user calls it. An import is one such, so this stands above `hub`.

use std::path::Path;

use super::TextModel;
use data::{
    Result,
    error::usage,
    store::{IMPORT_MANIFEST, places},
};
use hub::{Checkpoint, Loading};

/// Opens `hf:NAME[@REVISION]`; or a Hugging Face folder, a LoRA adapter or an import, by its path or its name under
/// `checkpoints/`. A model that is too large for this machine, or has a setting that is not implemented, is
/// refused before its weights are fetched. Once it is open, changing its files does not change it.
pub fn open(model: impl AsRef<Path>, loading: Loading) -> Result<Checkpoint> {
    open_after(None, model, loading)
}

/// Whether a name leads to a model that reads text, and not to a LEGO run.
pub fn is_pretrained(model: impl AsRef<Path>) -> bool {
    let holds = |files: &[&str]| {
        places(model.as_ref()).iter().any(|folder| files.iter().any(|file| folder.join(file).exists()))
    };
    model.as_ref().to_string_lossy().starts_with("hf:")
        || !holds(&["run.toml"]) && holds(&["config.json", "adapter_config.json", IMPORT_MANIFEST])
}

/// [`open`] for one of several checkpoints of a model. An adapter is applied to the `earlier` checkpoint's
/// weights, unless it names another revision of that model; and a model without a tokenizer takes the earlier one's.
pub fn open_after(
    earlier: Option<&Checkpoint>,
    model: impl AsRef<Path>,
    loading: Loading,
) -> Result<Checkpoint> {
    let asked = model.as_ref();
    let holds = |folder: &Path, files: &[&str]| files.iter().any(|file| folder.join(file).exists());
    let holding = |files: &[&str]| places(asked).into_iter().find(|folder| holds(folder, files));
    let source = match holding(&["config.json", "adapter_config.json", IMPORT_MANIFEST]) {
        Some(folder) if holds(&folder, &[IMPORT_MANIFEST]) => {
            return TextModel::open(folder)?.checkpoint(loading);
        }
        Some(folder) => folder,
        None if asked.to_string_lossy().starts_with("hf:")
            || asked.exists() && holding(&["run.toml"]).is_none() =>
        {
            asked.to_owned()
        }
        None => {
            return Err(usage!(
                "`{0}` is no imported model and no Hugging Face folder, so it reads no text; write hf:{0} for a model on \
                 the hub, or give a LEGO run a chain with `attn --input`",
                asked.display()
            ));
        }
    };
    Checkpoint::of_hugging_face(&source.to_string_lossy(), earlier, loading)
}
