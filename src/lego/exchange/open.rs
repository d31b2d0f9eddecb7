//! Opening a model by whatever a user calls it. An import is one such, so this stands above `hub`.

use std::path::Path;

use super::TextModel;
use crate::{
    Result,
    error::usage,
    hub::{Checkpoint, Loading},
    store::{IMPORT_MANIFEST, places},
};

impl Checkpoint {
    /// Opens `hf:NAME[@REVISION]`; or a Hugging Face folder or an import, by its path or its name under
    /// `checkpoints/`. A model that is too large for this machine, or has a setting that is not implemented, is
    /// refused before its weights are fetched.
    pub fn open(model: impl AsRef<Path>, loading: Loading) -> Result<Self> {
        let asked = model.as_ref();
        let holding = |file: &str| places(asked).into_iter().find(|folder| folder.join(file).exists());
        let source = match holding("config.json") {
            _ if holding(IMPORT_MANIFEST).is_some() => return TextModel::open(asked)?.checkpoint(loading),
            Some(folder) => folder,
            None if asked.to_string_lossy().starts_with("hf:")
                || asked.exists() && holding("run.toml").is_none() =>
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
        Self::of_hugging_face(&source.to_string_lossy(), loading)
    }
}
