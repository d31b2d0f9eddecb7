//! Writing a snapshot as a folder that `transformers` loads as a token classifier.

use std::path::{Path, PathBuf};

use crate::{
    runs::{Run, Snapshot},
    task::Encoding,
};
use data::{Result, error::require};
use hub::trainable::export_token_classifier;

/// Writes the model and its tokenizer into a new or empty folder, and returns the files.
pub fn export(run: &Run, snapshot: &Snapshot, folder: &Path) -> Result<Vec<PathBuf>> {
    let config = run.config();
    require!(
        config.task.encoding == Encoding::Tokens,
        "{} has the {} encoding, which no tokenizer can give; export a run of the tokens preset",
        run.name(),
        config.task.encoding
    );
    let (vocabulary, group) = (config.vocabulary(), config.story().group);
    export_token_classifier(run.name(), &run.weights(snapshot)?, vocabulary.words(), group.names(), folder)
}
