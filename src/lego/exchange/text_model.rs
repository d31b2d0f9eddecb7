//! An imported encoder with its own vocabulary and tokenizer.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    error::usage,
    hub::{Checkpoint, Loading, TextTokenizer},
    lego::config::{ConfigBuilder, parse_toml},
    model::{Shape, Weights},
    store::{IMPORT_MANIFEST, folder_name, places, read_weights, take_format, write_file, write_weights},
};

const WEIGHTS: &str = "text/model.safetensors";
const TOKENIZER: &str = "text/tokenizer.json";
const FORMAT: i64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    source: String,
    vocabulary: usize,
    positions: usize,
    model: toml::Value,
}

/// What `import` keeps of any model.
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

    /// The model and its tokenizer, ready to run.
    pub fn checkpoint(&self, loading: Loading) -> Result<Checkpoint> {
        let mut model = crate::model::Encoder::new(&self.weights()?, loading.device)?.into_model();
        model.head = Err(format!(
            "the import {} keeps no head; use --ckpt with its source, {}",
            self.name(),
            self.source
        ));
        let numbering = crate::hub::families::Numbering::from_zero(self.shape.positions as i64);
        let loaded =
            crate::hub::families::Loaded { model, numbering, labels: Vec::new(), warnings: Vec::new() };
        Checkpoint::new(&self.source, serde_json::json!(self.shape.model), loaded, self.tokenizer()?, loading)
    }

    pub(crate) fn tokenizer(&self) -> Result<TextTokenizer> {
        TextTokenizer::read(&self.folder.join(TOKENIZER))
    }
}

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
