//! Which files hold a model's weights, and what to do about weights in a form that is not read.

use std::{collections::BTreeSet, path::PathBuf};

use super::Files;
use crate::{adapter::CONFIG as ADAPTER, read_json};
use data::Result;

pub(super) const WHOLE: &str = "model.safetensors";
pub(super) const INDEX: &str = "model.safetensors.index.json";

impl Files {
    /// The safetensors file, or its shards.
    pub fn weight_files(&self) -> Result<Vec<PathBuf>> {
        self.refuse_adapter()?;
        if let Some(path) = self.get(WHOLE)? {
            return Ok(vec![path]);
        }
        let Some(index) = self.get(INDEX)? else {
            let config = self.config()?;
            let is_name = |class: &&str| class.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let class = config["architectures"][0].as_str().filter(is_name).unwrap_or("AutoModel");
            return Err(self.lacks(
                WHOLE,
                format!(
                    "has no {WHOLE}. A pickle (pytorch_model.bin) can run code, so it is not read; convert one that you \
                     trust in Python, and give FOLDER:\n    \
                     import transformers\n    \
                     transformers.{class}.from_pretrained(SOURCE).save_pretrained(FOLDER)\n    \
                     transformers.AutoTokenizer.from_pretrained(SOURCE).save_pretrained(FOLDER)"
                ),
            ));
        };
        let index = read_json(&index)?;
        let is_plain = |name: &&str| !name.contains(['/', '\\']) && name.ends_with(".safetensors");
        let names = index["weight_map"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(_, name)| name.as_str().filter(is_plain));
        let shards = names.collect::<Option<BTreeSet<_>>>().filter(|shards| !shards.is_empty());
        let shards =
            shards.ok_or_else(|| self.problem(format!("has a damaged {INDEX}; save the model again")))?;
        let find = |shard| {
            self.get(shard)?
                .ok_or_else(|| self.lacks(shard, format!("lacks its shard {shard}; copy the model again")))
        };
        shards.into_iter().map(find).collect()
    }

    pub fn has_weights(&self) -> Result<bool> {
        Ok(self.get(INDEX)?.is_some() || self.get(WHOLE)?.is_some())
    }

    /// An adapter changes what the weights beside it compute, and alone it is no model.
    pub(super) fn refuse_adapter(&self) -> Result<()> {
        if self.get(ADAPTER)?.is_none() {
            return Ok(());
        }
        Err(self.problem(format!(
            "holds an adapter ({ADAPTER}), so it cannot be the base of another; merge it in Python first"
        )))
    }
}
