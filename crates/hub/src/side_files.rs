//! The small files beside a model's weights, as they were when it was loaded, for saving the model with them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::Files;
use data::{
    Error, Result,
    store::{names_in, write_file},
};

/// A folder with none of these has no tokenizer of its own.
const VOCABULARIES: [&str; 6] = [
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
];
const SETTINGS: [&str; 6] = [
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
];
const TEMPLATES: &str = "additional_chat_templates";

/// The path of one of a tokenizer's vocabularies, if there is a tokenizer.
pub(super) fn vocabulary_in(files: &Files) -> Result<Option<PathBuf>> {
    VOCABULARIES.iter().find_map(|file| files.get(file).transpose()).transpose()
}

/// Small files that go wherever their model is saved.
#[derive(Clone, Debug)]
pub(super) struct SideFiles {
    contents: Arc<BTreeMap<String, Vec<u8>>>,
    /// A commit on the hub never changes, so its files are fetched only if they are needed.
    on_hub: Option<(String, Vec<String>)>,
}

impl SideFiles {
    pub fn of_tokenizer(files: &Files) -> Result<Self> {
        let mut side = Self::named(files, &[VOCABULARIES, SETTINGS].concat())?;
        let folder = vocabulary_in(files)?.map(|vocabulary| vocabulary.with_file_name(TEMPLATES));
        if let Some(folder) = folder.filter(|folder| folder.is_dir()) {
            for name in names_in(&folder)?.into_iter().filter(|name| name.ends_with(".jinja")) {
                let bytes = read(&folder.join(&name))?;
                Arc::make_mut(&mut side.contents).insert(format!("{TEMPLATES}/{name}"), bytes);
            }
        }
        Ok(side)
    }

    /// Those of these files that the model has.
    pub fn named(files: &Files, names: &[&str]) -> Result<Self> {
        let names = Vec::from_iter(names.iter().map(|&name| name.to_owned()));
        if let Some((model, revision)) = hub_name(&files.name) {
            let source = format!("hf:{model}@{}", files.commit().unwrap_or(revision));
            return Ok(Self { contents: Arc::default(), on_hub: Some((source, names)) });
        }
        Ok(Self { contents: Arc::new(contents(files, &names)?), on_hub: None })
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let fetched = self.on_hub.as_ref().map(|(source, names)| contents(&Files::open(source)?, names));
        let fetched = fetched.transpose()?.unwrap_or_default();
        self.contents
            .iter()
            .chain(&fetched)
            .try_for_each(|(name, bytes)| write_file(&folder.join(name), bytes))
    }
}

/// The model and the revision, if a name is one on the hub.
pub(super) fn hub_name(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_prefix("hf:").or((!Path::new(name).exists()).then_some(name))?;
    Some(name.split_once('@').unwrap_or((name, "main")))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(Error::io(path))
}

fn contents(files: &Files, names: &[String]) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut found = BTreeMap::new();
    for name in names {
        if let Some(path) = files.get(name)? {
            found.insert(name.clone(), read(&path)?);
        }
    }
    Ok(found)
}
