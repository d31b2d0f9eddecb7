//! An imported encoder with its own vocabulary and tokenizer.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    error::usage,
    hub::TextTokenizer,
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
        write_file(&folder.join(TOKENIZER), tokenizer.to_json()?.as_bytes())?;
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

    pub(crate) fn tokenizer(&self) -> Result<TextTokenizer> {
        TextTokenizer::read(&self.folder.join(TOKENIZER))
    }
}
