//! Pretrained models: finding their files, reading each family, and turning text into their prompts.

mod checkpoint;
pub(crate) mod families;
mod fetch;
mod pairs;
mod prompt;
mod tensors;
mod tokenizer;

pub use checkpoint::{Checkpoint, Loading};
pub(crate) use fetch::Files;
pub(crate) use tensors::Tensors;
pub(crate) use tokenizer::TextTokenizer;

use std::path::Path;

use crate::{Error, Result, text_file::read_text};

const MAX_JSON_BYTES: u64 = 64 << 20;

fn read_json(path: &Path) -> Result<serde_json::Value> {
    let text = read_text(path, MAX_JSON_BYTES)?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| Error::file(path, format!("is no JSON ({error}); save the model again")))
}

/// Puts the name of a model or a file before a problem with it.
pub(crate) fn blame(name: impl AsRef<Path>) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Usage(problem) => Error::file(name, problem),
        other => other,
    }
}
