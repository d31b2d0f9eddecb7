//! Hugging Face folders: finding their files, and reading their settings, tensors and tokenizers.

mod checkpoint;
pub(crate) mod families;
mod fetch;
pub(crate) mod names;
mod pairs;
mod prompt;
pub(crate) mod settings;
mod shards;
mod tensors;
mod tokenizer;

pub use checkpoint::{Checkpoint, Loading};
pub(crate) use fetch::Files;
pub(crate) use shards::Shards;
pub(crate) use tokenizer::TextTokenizer;

use std::path::Path;

use crate::{Error, Result, text_file::read_text};

const MAX_JSON_BYTES: u64 = 64 << 20;

fn read_json(path: &Path) -> Result<serde_json::Value> {
    let text = read_text(path, MAX_JSON_BYTES)?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| Error::file(path, format!("is no JSON ({error}); save the model again")))
}
