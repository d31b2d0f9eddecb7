//! Writing the tidy tables of one run.

use std::path::{Path, PathBuf};

use super::Measure;
use crate::{
    Result,
    analysis::Table,
    lego::{
        inspect::tables::{about_table, chance_table},
        runs::Run,
    },
    store::{remove, write_table},
};

/// Writes one run's tables into a folder, and returns the files.
pub fn analyze(run: &Run, folder: &Path) -> Result<Vec<PathBuf>> {
    let measures = [
        Measure::Accuracy,
        Measure::Signatures,
        Measure::Training,
        Measure::Profile,
        Measure::Cosine,
        Measure::Heatmap,
    ];
    // All are made before any is written, so that a damaged run leaves its old tables whole.
    let mut tables = measures
        .map(|measure| Ok((measure.file(), measure.of(run)?)))
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    tables.push(("metrics.csv".to_owned(), Table::of(crate::lego::train::run_metrics(run)?)));
    tables.push(("chance.csv".to_owned(), chance_table(run)));
    tables.push(("run.csv".to_owned(), about_table(run)));
    let mut files = Vec::new();
    for (name, table) in tables {
        let path = folder.join(name);
        if table.cells().is_empty() {
            remove(&path)?;
        } else {
            write_table(&path, &table)?;
            files.push(path);
        }
    }
    Ok(files)
}
