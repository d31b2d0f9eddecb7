//! Pretrained models: finding their files, reading each family, and turning text into their prompts.
//! Also the start of a training run, and saving what was trained.

mod adapter;
mod chat;
mod checkpoint;
mod end_tokens;
mod families;
mod fetch;
mod identity;
mod intervention;
mod open;
mod origin;
mod prompt;
mod readable;
mod room;
mod run_snapshot;
mod side_files;
mod subfolder;
mod tensors;
mod tokenizer;
pub mod trainable;
mod training;

pub use chat::{Conversation, Message};
pub use checkpoint::{Checkpoint, Loading, fits_in_memory};
pub use fetch::Files;
pub use identity::{Kinship, ModelIdentity};
pub use open::is_pretrained;
pub use origin::{Origin, Source};
pub use prompt::MAX_TEXTS;
pub use run_snapshot::{RunSnapshot, text_run};
pub use subfolder::{Subfolder, read_tensors, write_tensors};
pub use tokenizer::TextTokenizer;
pub use training::{Architecture, Exported, LoraConfig};

use std::path::Path;

use self::tensors::Tensors;
use data::{Error, Result, text_file::MAX_JSON_BYTES};

fn read_json(path: &Path) -> Result<serde_json::Value> {
    data::text_file::read_json(path, "save the model again")
}

/// Puts the name of a model or a file before a problem with it.
pub fn blame(name: impl AsRef<Path>) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Usage(problem) => Error::file(name, problem),
        other => other,
    }
}
