//! The files that a checkpoint is made of: its weights, any adapter, and its tokenizer, which may lie apart.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;
use tch::{Device, Kind, Tensor};

use super::{
    Checkpoint, Files, Loading, Tensors, TextTokenizer, adapter::Adapter, blame, checkpoint::check_memory,
    families,
};
use crate::{Error, Result, error::usage, model::Model, store::write_file};

/// A folder with none of these has no tokenizer of its own.
const VOCABULARIES: [&str; 6] = [
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
];
const TOKENIZER_SETTINGS: [&str; 5] = [
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
];

/// Each is a folder or a hub name.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    weights: String,
    adapter: Option<String>,
    tokenizer: String,
}

fn has_tokenizer(source: &str) -> Result<bool> {
    let files = Files::open(source)?;
    VOCABULARIES
        .iter()
        .map(|file| files.get(file).map(|path| path.is_some()))
        .find(|found| !matches!(found, Ok(false)))
        .unwrap_or(Ok(false))
}

impl Origin {
    /// A folder or hub name that has everything.
    pub fn whole(source: &str) -> Self {
        Self { weights: source.to_owned(), adapter: None, tokenizer: source.to_owned() }
    }

    /// What a folder or hub name lacks is an earlier checkpoint's: an adapter's base, and a trainer's tokenizer.
    pub fn after(source: &str, earlier: Option<&Self>) -> Result<Self> {
        let mut origin = Self::whole(source);
        if let Some(adapter) = Adapter::open(source)? {
            let base = earlier.map(|earlier| earlier.weights.as_str()).or(adapter.base());
            let base = base.ok_or_else(|| {
                Error::file(source, "is an adapter that names no base model; give that model before it")
            })?;
            (origin.weights, origin.adapter) = (base.to_owned(), Some(source.to_owned()));
        }
        if !has_tokenizer(source)? {
            origin
                .tokenizer
                .clone_from(earlier.map_or(&origin.weights.clone(), |earlier| &earlier.tokenizer));
        }
        Ok(origin)
    }

    /// The stored tensors with any adapter merged, and what a user should know of that.
    fn tensors(
        &self,
        files: &Files,
        config: &Value,
        device: Device,
        products: Kind,
    ) -> Result<(Tensors, Vec<String>)> {
        let mut tensors =
            Tensors::open(&files.weight_files()?, device, products).map_err(blame(&files.name))?;
        let mut warnings = Vec::new();
        if let Some((name, adapter)) = self
            .adapter
            .as_ref()
            .map(|name| Adapter::open(name).map(|adapter| Some((name, adapter?))))
            .transpose()?
            .flatten()
        {
            let unplaced = adapter.merge(&mut tensors, config).map_err(blame(name))?;
            warnings.extend(unplaced.first().map(|tensor| {
                format!("{name} also holds `{tensor}`, for which {} has no place, so that is left out; to keep it, merge the adapter in Python.", self.weights)
            }));
            let last =
                |name: &'_ str| name.trim_end_matches('/').rsplit(['/', ':']).next().map(str::to_lowercase);
            warnings.extend(adapter.base().filter(|base| last(base) != last(&self.weights)).map(|base| {
                format!("{name} says that it was trained on {base}, and is applied to {}.", self.weights)
            }));
        }
        Ok((tensors, warnings))
    }

    pub fn load(self, loading: Loading) -> Result<Checkpoint> {
        let files = Files::open(&self.weights)?;
        let config = files.config()?;
        let read =
            |tensors: &mut Tensors| families::read(&files.name, &config, tensors).map_err(blame(&files.name));
        let mut counted = Tensors::open(&[], loading.device, loading.products())?;
        read(&mut counted)?;
        check_memory(counted.bytes, loading).map_err(blame(&files.name))?;
        let apart = (self.tokenizer != self.weights).then(|| Files::open(&self.tokenizer)).transpose()?;
        let tokenizer = TextTokenizer::of(apart.as_ref().unwrap_or(&files))?;
        let (mut tensors, warnings) = self.tensors(&files, &config, loading.device, loading.products())?;
        let loaded = read(&mut tensors)?;
        let mut checkpoint = Checkpoint::new(
            self.adapter.as_ref().unwrap_or(&self.weights),
            config,
            loaded,
            tokenizer,
            loading,
        )?;
        checkpoint.warnings.extend(warnings);
        Ok(Checkpoint { origin: Some(self), ..checkpoint })
    }

    /// A model in which every tensor is filled with an index into some names of stored tensors; and those tensors.
    pub fn labelled(&self) -> Result<(Model, Vec<String>, Tensors)> {
        let files = Files::open(&self.weights)?;
        let config = files.config()?;
        let (mut tensors, _) = self.tensors(&files, &config, Device::Cpu, Kind::Float)?;
        tensors.labels = Some(Vec::new());
        let model = families::read(&files.name, &config, &mut tensors)?.model;
        Ok((model, tensors.labels.take().unwrap_or_default(), tensors))
    }

    /// Writes a whole Hugging Face folder, with some tensors replaced.
    pub fn write(&self, folder: &Path, tensors: &Tensors, replaced: &BTreeMap<String, Tensor>) -> Result<()> {
        let (model, tokenizer) = (Files::open(&self.weights)?, Files::open(&self.tokenizer)?);
        let mut config = model.config()?;
        if !tensors.write(&folder.join("model.safetensors"), replaced)? {
            // `transformers` would round every tensor to the format that is named here.
            config["dtype"] = "float32".into();
            config
                .as_object_mut()
                .ok_or_else(|| usage!("config.json is no JSON object"))?
                .remove("torch_dtype");
        }
        write_file(&folder.join("config.json"), format!("{config:#}\n").as_bytes())?;
        let copied = VOCABULARIES.iter().chain(&TOKENIZER_SETTINGS).map(|file| (&tokenizer, *file));
        for (files, file) in copied.chain([(&model, "generation_config.json")]) {
            if let Some(path) = files.get(file)? {
                write_file(&folder.join(file), &std::fs::read(&path).map_err(Error::io(&path))?)?;
            }
        }
        Ok(())
    }
}
