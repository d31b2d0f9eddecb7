//! Pretrained models: finding their files, reading each family, and turning text into their prompts.

mod adapter;
mod checkpoint;
pub(crate) mod families;
mod fetch;
mod origin;
mod pairs;
mod prompt;
mod side_files;
mod tensors;
mod tokenizer;

pub use checkpoint::{Checkpoint, Loading};
pub(crate) use fetch::Files;
pub(crate) use origin::{Origin, Source};
pub(crate) use tensors::Tensors;
pub(crate) use tokenizer::TextTokenizer;

use std::path::Path;

use crate::{Error, Result, text_file::MAX_JSON_BYTES};

fn read_json(path: &Path) -> Result<serde_json::Value> {
    crate::text_file::read_json(path, "save the model again")
}

/// Puts the name of a model or a file before a problem with it.
pub(crate) fn blame(name: impl AsRef<Path>) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Usage(problem) => Error::file(name, problem),
        other => other,
    }
}
