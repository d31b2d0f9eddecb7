//! The small files beside a model's weights, as they were when it was loaded, for saving the model with them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::{Map, Value};

use crate::{Files, TextTokenizer, tokenizer::CONFIG as TOKENIZER_CONFIG};
use data::{Error, Result, store::write_file};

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

/// Reads some of a model's files, and gives their contents by name.
type Reader = fn(&Files) -> Result<Contents>;
type Contents = BTreeMap<String, Vec<u8>>;

/// Small files that go wherever their model is saved.
#[derive(Clone, Debug)]
pub(super) enum SideFiles {
    InMemory(Arc<Contents>),
    /// A commit on the hub never changes, so its files are fetched only if they are needed.
    OnHub {
        source: String,
        read: Reader,
    },
}

impl SideFiles {
    pub fn of_tokenizer(files: &Files) -> Result<Self> {
        Self::new(files, tokenizer_contents)
    }

    pub fn of_generation_config(files: &Files) -> Result<Self> {
        Self::new(files, |files| contents(files, &["generation_config.json"]))
    }

    pub fn of_chat_template(files: &Files) -> Result<Self> {
        Self::new(files, |files| contents(files, &["chat_template.jinja", TOKENIZER_CONFIG]))
    }

    fn new(files: &Files, read: Reader) -> Result<Self> {
        let Some((model, revision)) = hub_name(&files.name) else {
            return Ok(Self::InMemory(read(files)?.into()));
        };
        Ok(Self::OnHub { source: format!("hf:{model}@{}", files.commit().unwrap_or(revision)), read })
    }

    pub fn of_json<const N: usize>(files: [(&str, Value); N]) -> Self {
        Self::InMemory(Arc::new(
            files.map(|(name, json)| (name.to_owned(), format!("{json:#}\n").into())).into(),
        ))
    }

    pub fn contents(&self) -> Result<Arc<Contents>> {
        Ok(match self {
            Self::InMemory(contents) => contents.clone(),
            Self::OnHub { source, read } => read(&Files::open(source)?)?.into(),
        })
    }

    /// A tokenizer's files, with its class named. They then mean the same beside another `config.json`, or none.
    pub fn with_class_of(&self, tokenizer: &TextTokenizer) -> Result<Self> {
        let mut contents = Arc::unwrap_or_clone(self.contents()?);
        let bytes = contents.entry(TOKENIZER_CONFIG.to_owned()).or_insert_with(|| "{}".into());
        let mut options: Map<String, Value> = serde_json::from_str(
            String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}'),
        )
        .map_err(|error| Error::file(TOKENIZER_CONFIG, format!("is damaged ({error}); save it again")))?;
        options.insert("tokenizer_class".to_owned(), tokenizer.class_name().into());
        *bytes = format!("{:#}\n", Value::Object(options)).into();
        Ok(Self::InMemory(contents.into()))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        self.contents()?.iter().try_for_each(|(name, bytes)| write_file(&folder.join(name), bytes))
    }
}

/// The model and the revision, if the name refers to the hub.
pub(super) fn hub_name(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_prefix("hf:").or((!Path::new(name).exists()).then_some(name))?;
    Some(name.split_once('@').unwrap_or((name, "main")))
}

fn tokenizer_contents(files: &Files) -> Result<Contents> {
    let mut found = contents(files, &[VOCABULARIES, SETTINGS].concat())?;
    for name in files.names_in(TEMPLATES)?.into_iter().filter(|name| name.ends_with(".jinja")) {
        let name = format!("{TEMPLATES}/{name}");
        let lacking =
            || files.lacks(&name, format!("lists {name}, but does not have it; copy the model again"));
        let path = files.get(&name)?.ok_or_else(lacking)?;
        found.insert(name, read(&path)?);
    }
    Ok(found)
}

/// The contents of those of `names` that the model has.
fn contents(files: &Files, names: &[&str]) -> Result<Contents> {
    let mut found = BTreeMap::new();
    for &name in names {
        if let Some(path) = files.get(name)? {
            found.insert(name.to_owned(), read(&path)?);
        }
    }
    Ok(found)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(Error::io(path))
}
