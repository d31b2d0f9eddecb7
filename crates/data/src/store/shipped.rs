//! The runs, tables and example files that ship with lego-interp. A user's own files always come first.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use super::CHECKPOINTS;
use crate::{Error, Result};

/// The default folder of studies and tables.
pub const ANALYSES: &str = "analyses";

/// The repository's runs, besides the one that is built into the program. The wheel holds some of them.
pub const RUNS: [&str; 8] = [
    "run8",
    "albert-narrow",
    "bert-narrow",
    "albert-structured",
    "bert-structured",
    "albert-tokens",
    "bert-tokens",
    "looped",
];

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// A wheel has the folder `shipped` beside its binaries. Any other build uses the source tree that it came from.
fn folder_beside(binary: Option<&Path>) -> PathBuf {
    let source_tree = || Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).map(Path::to_owned);
    let in_wheel = binary.map(|binary| binary.with_file_name("shipped")).filter(|folder| folder.is_dir());
    in_wheel.or_else(source_tree).unwrap_or_default()
}

/// For the Python module, whose process is not our program. Call it before anything is opened.
pub fn look_beside(module: &Path) {
    FOLDER.get_or_init(|| folder_beside(Some(module)));
}

/// The folder that holds the shipped `checkpoints/`, `analyses/` and `examples/`.
pub fn folder() -> &'static Path {
    FOLDER.get_or_init(|| folder_beside(std::env::current_exe().ok().as_deref()))
}

/// Where one of [`RUNS`] is, if this installation has it.
pub fn run(name: &Path) -> Option<PathBuf> {
    let is_ours = RUNS.iter().any(|run| name == Path::new(run));
    is_ours.then(|| folder().join(CHECKPOINTS).join(name)).filter(|run| run.is_dir())
}

/// The shipped file that stands in for a missing `examples/NAME`.
pub fn example(path: &Path) -> Option<PathBuf> {
    let is_missing = path.parent() == Some(Path::new("examples")) && path.symlink_metadata().is_err();
    is_missing.then(|| folder().join(path)).filter(|file| file.is_file())
}

/// Opens a file that a user named, which may be a shipped [`example`].
pub fn open_input(path: &Path) -> Result<File> {
    File::open(example(path).as_deref().unwrap_or(path)).map_err(Error::io(path))
}

/// The shipped `analyses/`. It can stand in for the default folder, but never for one that the user chose.
pub fn analyses(own: &Path) -> Option<PathBuf> {
    Some(folder().join(ANALYSES)).filter(|shipped| own == Path::new(ANALYSES) && shipped.is_dir())
}

/// The same for a result that reads these subfolders. `None` if the user has any of them, so that no result mixes the
/// user's tables with ours.
pub fn analyses_for(own: &Path, subfolders: &[impl AsRef<Path>]) -> Option<PathBuf> {
    let has_any = |analyses: &Path| subfolders.iter().any(|name| analyses.join(name).is_dir());
    analyses(own).filter(|shipped| !has_any(own) && has_any(shipped))
}

/// Tells the user that a result is not from their own tables.
pub fn tables_note(subject: &str) -> String {
    format!(
        "The tables for {subject} are the ones that ship with lego-interp, since {ANALYSES}/ has none here."
    )
}
