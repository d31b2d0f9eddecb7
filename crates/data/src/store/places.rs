//! Where a model that is given by name is looked for.

use std::path::{Path, PathBuf};

/// The file that marks a folder as an imported model.
pub const IMPORT_MANIFEST: &str = "text/model.toml";
/// The file that marks a folder as a run, and holds its config.
pub const RUN_MANIFEST: &str = "run.toml";
/// The folder in which a model that is given by name alone is looked for.
pub const CHECKPOINTS: &str = "checkpoints";

/// The paths at which a model is looked for, in order.
pub fn places(asked: &Path) -> Vec<PathBuf> {
    [asked.to_owned(), Path::new(CHECKPOINTS).join(asked)]
        .into_iter()
        .chain(super::shipped::run(asked))
        .collect()
}

/// The folder's own name, even if it was given as `.`.
pub fn folder_name(folder: &Path) -> String {
    let whole = std::path::absolute(folder).ok().filter(|path| path.file_name().is_some());
    let whole = whole.or_else(|| folder.canonicalize().ok()).unwrap_or_default();
    whole.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
