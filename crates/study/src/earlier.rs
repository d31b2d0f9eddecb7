//! Keeping a study's tables when it gathers other runs: in another precision, on another device, or after an edit.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{Domain, RUNS, Study, cache::short_hash, location::FILE};
use data::{Error, Result, analysis::Table, store::create_folder};

/// Beside a study's tables. It has a folder for each set of runs that was gathered before.
pub(super) const EARLIER: &str = "earlier";

fn finished_ids(runs: &Table) -> Result<BTreeSet<&str>> {
    Ok(runs.rows().matching("status", "finished")?.distinct("id")?.into_iter().collect())
}

/// Moves the study's tables to a folder of their own if they hold a run that `new_runs` lacks, and returns that folder.
pub(super) fn keep(study: &Study<impl Domain>, new_runs: &Table) -> Result<Option<PathBuf>> {
    if !study.has_tables() {
        return Ok(None);
    }
    let runs = study.read_runs()?;
    let ids = finished_ids(&runs)?;
    if ids.is_subset(&finished_ids(new_runs)?) {
        return Ok(None);
    }
    // A list of runs without that column is of f32 runs.
    let precisions = runs.rows().distinct("precision").unwrap_or(vec!["f32"]).join("-");
    // Named after what it holds, so that going back and forth between two precisions makes only two folders.
    let hash = short_hash(&format!("{ids:?} {}", runs.rows().first()?.text("tables")?));
    let folder = study.folder.join(EARLIER).join(format!("{}-{}", precisions.replace('/', ""), &hash[..8]));
    create_folder(&folder)?;
    // The list of runs goes last, so that the next call finishes a move that a kill cut short.
    for path in study.listed_files()?.into_iter().chain([study.folder.join(RUNS)]) {
        if let Some(name) = path.file_name().filter(|_| path.exists()) {
            std::fs::rename(&path, folder.join(name)).map_err(Error::io(&path))?;
        }
    }
    Ok(Some(folder))
}

/// If this is a folder of earlier tables: the file of their study, and the preset that was asked of it.
pub(super) fn study_file(folder: &Path) -> Option<(PathBuf, Option<String>)> {
    let folder = folder.canonicalize().ok().filter(|folder| !folder.join(FILE).exists())?;
    let tables = folder.parent().filter(|parent| parent.ends_with(EARLIER))?.parent()?;
    let preset = tables.file_name()?.to_str()?.strip_prefix("preset-").map(String::from);
    let home = if preset.is_some() { tables.parent()? } else { tables };
    let is_named_after_file = home.extension().is_some_and(|extension| extension == "tables");
    let file = if is_named_after_file { home.with_extension("toml") } else { home.join(FILE) };
    (file.is_file() && folder.join(RUNS).is_file()).then_some((file, preset))
}
