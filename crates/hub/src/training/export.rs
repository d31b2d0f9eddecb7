//! A snapshot of a run on text as a folder of its own, which `transformers` or `peft` loads.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{Checkpoint, Loading, RunSnapshot, adapter, origin::HUB_BASE, read_json};
use data::{
    Error, Result,
    store::{NewFolder, names_in, write_file},
};

/// What an export wrote.
#[derive(Debug)]
pub struct Exported {
    pub files: Vec<PathBuf>,
    /// For an adapter, the hub name or the folder of its base.
    pub base: Option<String>,
}

impl RunSnapshot {
    /// Writes the model and its tokenizer into a new or empty folder. A run with a LoRA gives an adapter, which names
    /// the model on the hub that the run started from; any other start is written too.
    pub fn export(&self, folder: &Path) -> Result<Exported> {
        let (staged, checkpoint) =
            (NewFolder::begin(folder)?, Checkpoint::of_snapshot(self.clone(), Loading::default())?);
        let base = match self.folder().join(adapter::CONFIG).exists() {
            true => Some(self.export_adapter(checkpoint, staged.path(), folder)?),
            false => checkpoint.save(&checkpoint.model, staged.path()).map(|()| None)?,
        };
        let files = names_in(staged.path())?.iter().map(|name| folder.join(name)).collect();
        staged.commit().map(|()| Exported { files, base })
    }

    /// Writes into `staged`, which will become `folder`, and returns the base's name.
    fn export_adapter(&self, checkpoint: Checkpoint, staged: &Path, folder: &Path) -> Result<String> {
        let (own, origin) = (self.folder(), checkpoint.stored()?);
        origin.tokenizer_files.with_class_of(&checkpoint.tokenizer)?.write(staged)?;
        if let labels @ Value::Object(_) = &checkpoint.settings["id2label"]
            && checkpoint.model.output().is_ok_and(super::start::is_classifier)
        {
            write_file(&staged.join(adapter::LABELS), format!("{labels:#}\n").as_bytes())?;
        }
        let weights = own.join(adapter::WEIGHTS);
        write_file(&staged.join(adapter::WEIGHTS), &std::fs::read(&weights).map_err(Error::io(&weights))?)?;

        let mut config = read_json(&own.join(adapter::CONFIG))?;
        let base = match origin.base.config[HUB_BASE].as_str().and_then(|name| name.split_once('@')) {
            Some((name, commit)) => {
                config["revision"] = commit.into();
                name.to_owned()
            }
            None => {
                origin.tokenizer_files.write(&staged.join(adapter::BASE_IN_EXPORT))?;
                origin.base.share(origin.loading).write(&staged.join(adapter::BASE_IN_EXPORT), None)?;
                // `peft` would look for a relative path in whichever folder it is run from.
                let base =
                    std::path::absolute(folder.join(adapter::BASE_IN_EXPORT)).map_err(Error::io(folder))?;
                base.to_string_lossy().into_owned()
            }
        };
        config["base_model_name_or_path"] = base.as_str().into();
        write_file(&staged.join(adapter::CONFIG), format!("{config:#}\n").as_bytes())?;
        Ok(base)
    }
}
