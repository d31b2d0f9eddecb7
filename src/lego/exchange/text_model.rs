//! An imported encoder with its own vocabulary and tokenizer.

use std::path::{Path, PathBuf};

use safetensors::Dtype;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tch::{Kind, Tensor};

use super::{names, settings, shards::Named};
use crate::lego::{
    config::{ConfigBuilder, parse_toml},
    runs::{read_weights, write_weights},
};
use data::{
    Error, Result,
    error::usage,
    store::{
        CHECKPOINTS, IMPORT_MANIFEST, OpenFile, TensorReader, TensorWriter, folder_name, names_in, places,
        take_format, write_file,
    },
};
use hub::{Checkpoint, Loading, Tensors, TextTokenizer, blame, families};
use model::{Shape, Weights};

const WEIGHTS: &str = "text/model.safetensors";
const TOKENIZER: &str = "text/tokenizer.json";
const HEAD: &str = "text/head.safetensors";
const HEAD_KIND: &str = "head";
/// The keys of `config.json` that are kept with the head.
const HEAD_SETTINGS: [&str; 6] =
    ["architectures", "id2label", "num_labels", "problem_type", "tie_word_embeddings", "type_vocab_size"];
const FORMAT: i64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    source: String,
    vocabulary: usize,
    positions: usize,
    model: toml::Value,
}

/// An imported encoder with its tokenizer, which reads text.
#[derive(Clone, Debug)]
pub struct TextModel {
    folder: PathBuf,
    source: String,
    shape: Shape,
}

impl TextModel {
    /// Opens an import by its path, or by its name under `checkpoints/`.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        let asked = model.as_ref();
        let folder = places(asked).into_iter().find(|folder| folder.join(IMPORT_MANIFEST).exists()).ok_or_else(|| {
            usage!(
                "`{0}` is no imported model, so it reads no text; make one with `lego-interp import SOURCE --out DIR`, or \
                 give a run a chain with --input",
                asked.display()
            )
        })?;
        let path = folder.join(IMPORT_MANIFEST);
        let damaged =
            |error: &dyn std::fmt::Display| Error::file(&path, format!("{error}; import the model again"));
        let mut table = parse_toml(&path)?;
        take_format(&mut table, FORMAT, &path)?;
        let Manifest { source, vocabulary, positions, model } =
            table.try_into().map_err(|error| damaged(&error))?;
        let config = ConfigBuilder::new()
            .table(toml::Table::from_iter([("model".to_owned(), model)]))
            .and_then(|builder| builder.build());
        let shape = Shape {
            model: config.map_err(|error| damaged(&error))?.model,
            vocabulary,
            positions,
            classes: 0,
        };
        shape.check().map_err(|error| damaged(&error))?;
        Ok(Self { folder, source, shape })
    }

    pub(super) fn write(
        folder: &Path,
        source: &str,
        weights: &Weights,
        tokenizer: &TextTokenizer,
    ) -> Result<()> {
        let Shape { model, vocabulary, positions, .. } = weights.shape();
        let text = toml::Value::try_from(model).and_then(|model| {
            toml::to_string(&Manifest {
                source: source.to_owned(),
                vocabulary: *vocabulary,
                positions: *positions,
                model,
            })
        });
        let text = text.map_err(|error| Error::file(folder, error.to_string()))?;
        write_weights(&folder.join(WEIGHTS), weights)?;
        tokenizer.write(&folder.join(TOKENIZER))?;
        write_file(&folder.join(IMPORT_MANIFEST), format!("format = {FORMAT}\n{text}").as_bytes())
    }

    /// The names of the imports under `checkpoints/`.
    pub fn known_names() -> Vec<String> {
        let mut names = names_in(Path::new(CHECKPOINTS)).unwrap_or_default();
        names.retain(|name| Path::new(CHECKPOINTS).join(name).join(IMPORT_MANIFEST).exists());
        names
    }

    /// The name of its folder.
    pub fn name(&self) -> String {
        folder_name(&self.folder)
    }

    /// The folder or hub name that it came from.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Its sizes; it has no classes.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Its weights.
    pub fn weights(&self) -> Result<Weights> {
        read_weights(&self.folder.join(WEIGHTS), &self.shape)
    }

    /// Writes what text needs and training does not: the token types and the heads, under Hugging Face's names.
    pub(super) fn write_head(folder: &Path, config: &Value, tensors: &[Named]) -> Result<()> {
        let kept = HEAD_SETTINGS.iter().map(|&key| (key, config[key].clone()));
        let declared = tensors.iter().map(|(name, shape, _)| (name.clone(), Dtype::F32, shape.clone()));
        let about = json!({ "config": Value::from_iter(kept) });
        let mut file = TensorWriter::create(&folder.join(HEAD), HEAD_KIND, &about, declared.collect())?;
        tensors.iter().try_for_each(|(name, _, values)| file.append(name, values))?;
        file.commit()
    }

    pub(crate) fn checkpoint(&self, loading: Loading) -> Result<Checkpoint> {
        let (model, head) = (&self.shape.model, self.folder.join(HEAD));
        let (mut config, has_head) = (settings::write(&self.shape, &[]), head.exists());
        let about = has_head
            .then(|| TensorReader::open(OpenFile::file(&head)?)?.info::<Value>(HEAD_KIND))
            .transpose()?;
        let own = about.map_or(json!({ "type_vocab_size": 1 }), |mut about| about["config"].take());
        HEAD_SETTINGS.iter().for_each(|&key| config[key] = own[key].clone());
        let read = || {
            let paths =
                Vec::from_iter([self.folder.join(WEIGHTS)].into_iter().chain(has_head.then_some(head)));
            let mut tensors = Tensors::open(&paths, loading.device, loading.matmul_dtype())?;
            tensors.rename(|name| names::theirs(name, model));
            if !has_head {
                let zeros = Tensor::f_zeros([1, model.table_width() as i64], (Kind::Float, loading.device))?;
                tensors.supply(names::TOKEN_TYPES, zeros);
            }
            families::read(&self.name(), &config, &mut tensors)
        };
        let mut loaded = read().map_err(blame(self.folder.join(WEIGHTS)))?;
        if !has_head {
            let (name, source) = (self.name(), &self.source);
            loaded.model.head = Err(format!(
                "{name} was imported without its head; import {source} again, or give that to --ckpt"
            ));
        }
        Checkpoint::new(&self.source, json!(model), loaded, self.tokenizer()?, loading)
    }

    pub(crate) fn tokenizer(&self) -> Result<TextTokenizer> {
        TextTokenizer::read(&self.folder.join(TOKENIZER))
    }
}
