//! The folder that `import` writes: an encoder under our names, with its own head and tokenizer.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tch::{Kind, Tensor};

use super::{
    TensorData,
    names::{TOKEN_TYPES, hugging_face_names},
    settings, write_tensors,
};
use crate::{Checkpoint, Loading, Tensors, TextTokenizer, blame, families};
use data::{
    Error, Result,
    error::usage,
    store::{
        CHECKPOINTS, IMPORT_MANIFEST, OpenFile, TensorReader, TensorWriter, folder_name, names_in, places,
        take_format, write_file,
    },
    text_file::{MAX_JSON_BYTES, read_text},
};
use model::{ModelConfig, Shape};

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
    model: ModelConfig,
}

#[derive(Clone, Debug)]
pub struct ImportedModel {
    pub(super) folder: PathBuf,
    pub(super) source: String,
    pub(super) shape: Shape,
}

impl ImportedModel {
    /// Opens an import by its path, or by its name under `checkpoints/`.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        let asked = model.as_ref();
        let folder = places(asked)
            .into_iter()
            .find(|folder| folder.join(IMPORT_MANIFEST).exists())
            .ok_or_else(|| {
                usage!(
                    "`{}` is no imported model; make one with `lego-interp import SOURCE --out DIR`",
                    asked.display()
                )
            })?;
        let path = folder.join(IMPORT_MANIFEST);
        let damaged =
            |error: &dyn std::fmt::Display| Error::file(&path, format!("{error}; import the model again"));
        let mut table =
            read_text(&path, MAX_JSON_BYTES)?.parse::<toml::Table>().map_err(|error| damaged(&error))?;
        take_format(&mut table, FORMAT, &path)?;
        let Manifest { source, vocabulary, positions, model } =
            table.try_into().map_err(|error| damaged(&error))?;
        let shape = Shape { model, vocabulary, positions, classes: 0 };
        shape.check().map_err(|error| damaged(&error))?;
        Ok(Self { folder, source, shape })
    }

    /// `head` holds what text needs and training does not, under Hugging Face's names; `config` is the source's.
    pub(super) fn write_all_but_weights(
        &self,
        tokenizer: &TextTokenizer,
        config: &Value,
        head: &[TensorData],
    ) -> Result<()> {
        let (folder, Shape { model, vocabulary, positions, .. }) = (&self.folder, self.shape.clone());
        let manifest = Manifest { source: self.source.clone(), vocabulary, positions, model };
        let text = toml::to_string(&manifest).map_err(|error| Error::file(folder, error.to_string()))?;
        write_file(&folder.join(IMPORT_MANIFEST), format!("format = {FORMAT}\n{text}").as_bytes())?;
        tokenizer.write(&folder.join(TOKENIZER))?;
        let about =
            json!({ "config": Value::from_iter(HEAD_SETTINGS.map(|key| (key, config[key].clone()))) });
        write_tensors(head, |declared| TensorWriter::create(&folder.join(HEAD), HEAD_KIND, &about, declared))
    }

    /// The names of the imports under `checkpoints/`.
    pub fn known_names() -> Vec<String> {
        let mut names = names_in(Path::new(CHECKPOINTS)).unwrap_or_default();
        names.retain(|name| Path::new(CHECKPOINTS).join(name).join(IMPORT_MANIFEST).exists());
        names
    }

    /// The folder or hub name that the model was imported from.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The model's sizes, with 0 classes.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The encoder's weights, in the format of a run's snapshots.
    pub fn weights_file(&self) -> PathBuf {
        self.folder.join(WEIGHTS)
    }

    pub(crate) fn checkpoint(&self, loading: Loading) -> Result<Checkpoint> {
        let (model, head) = (&self.shape.model, self.folder.join(HEAD));
        let (mut config, has_head) = (settings::write(&self.shape, &[]), head.exists());
        let about = has_head
            .then(|| TensorReader::open(OpenFile::file(&head)?)?.info::<Value>(HEAD_KIND))
            .transpose()?;
        let own = about.map_or(json!({ "type_vocab_size": 1 }), |mut about| about["config"].take());
        HEAD_SETTINGS.iter().for_each(|&key| config[key] = own[key].clone());
        let (name, names) = (folder_name(&self.folder), hugging_face_names(&self.shape)?);
        let read = || {
            let paths = Vec::from_iter([self.weights_file()].into_iter().chain(has_head.then_some(head)));
            let mut tensors = Tensors::open(&paths, loading.device, loading.matmul_dtype())?;
            tensors.rename(|ours| names.get(ours).cloned());
            if !has_head {
                let zeros = Tensor::f_zeros([1, model.table_width() as i64], (Kind::Float, loading.device))?;
                tensors.supply(TOKEN_TYPES, zeros);
            }
            families::read(&name, &config, &mut tensors)
        };
        let mut loaded = read().map_err(blame(self.weights_file()))?;
        if !has_head {
            let source = &self.source;
            loaded.model.head = Err(format!(
                "{name} was imported without its head; import {source} again, or give that to --ckpt"
            ));
        }
        Checkpoint::new(&self.source, json!(model), loaded, self.tokenizer()?, loading)
    }

    pub fn tokenizer(&self) -> Result<TextTokenizer> {
        TextTokenizer::read(&self.folder.join(TOKENIZER))
    }
}
