//! Opening a model by whatever a user calls it. An import is one such, so this stands above `hub`.

use std::path::Path;

use super::TextModel;
use crate::{
    Result,
    error::usage,
    hub::{Checkpoint, Loading, Origin},
    store::{IMPORT_MANIFEST, places},
};

impl Checkpoint {
    /// Opens `hf:NAME[@REVISION]`; or a Hugging Face folder or an import, by its path or its name under
    /// `checkpoints/`. A model that is too large for this machine, or has a setting that is not implemented, is
    /// refused before its weights are fetched.
    pub fn open(model: impl AsRef<Path>, loading: Loading) -> Result<Self> {
        Self::open_with(model.as_ref(), loading, |source| Ok(Origin::whole(source)))
    }

    /// The same for one of several checkpoints of a model. It may be a LoRA adapter, which is applied to the `earlier`
    /// checkpoint's weights or else to the base that it names; and if it has no tokenizer, it takes theirs.
    pub fn open_after(earlier: Option<&Self>, model: impl AsRef<Path>, loading: Loading) -> Result<Self> {
        let earlier = earlier.and_then(|earlier| earlier.origin.as_ref());
        Self::open_with(model.as_ref(), loading, |source| Origin::after(source, earlier))
    }

    /// Whether a name leads to a model that reads text, and not to a LEGO run.
    pub fn is_meant_by(model: impl AsRef<Path>) -> bool {
        let holds = |files: &[&str]| {
            places(model.as_ref()).iter().any(|folder| files.iter().any(|file| folder.join(file).exists()))
        };
        model.as_ref().to_string_lossy().starts_with("hf:")
            || !holds(&["run.toml"]) && holds(&["config.json", "adapter_config.json", IMPORT_MANIFEST])
    }

    fn open_with(
        asked: &Path,
        loading: Loading,
        origin: impl FnOnce(&str) -> Result<Origin>,
    ) -> Result<Self> {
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
        origin(&source.to_string_lossy())?.load(loading)
    }
}
