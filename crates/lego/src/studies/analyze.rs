//! Writing the tidy tables of one run.

use std::path::{Path, PathBuf};

use study::{Measure as _, write_tables};

use super::Measure;
use crate::{
    inspect::{
        Logs,
        tables::{about_table, chance_table},
    },
    runs::Run,
};
use data::{
    Result,
    analysis::{NamedTables, Table},
};

/// Writes one run's tables into a folder, and returns the files.
pub fn analyze(run: &Run, folder: &Path) -> Result<Vec<PathBuf>> {
    write_tables(tables(run)?, folder)
}

/// All that `analyze` writes of a run: each table under its file's name, and warnings of what limits their meaning.
pub fn analysis(run: &Run) -> Result<(NamedTables, Vec<String>)> {
    let (tables, warnings) = (tables(run)?, run.config().warnings(run.config().task.length));
    Ok((tables, warnings.into_iter().chain(Logs::of(run)?.warning()).collect()))
}

/// Makes all tables before any is written, so that a damaged run leaves its old tables whole.
fn tables(run: &Run) -> Result<NamedTables> {
    let measures = [
        Measure::Accuracy,
        Measure::Signatures,
        Measure::Training,
        Measure::Profile,
        Measure::Cosine,
        Measure::Heatmap,
    ];
    let mut tables = measures
        .into_iter()
        .map(|measure| Ok((measure.file(), measure.of(run)?)))
        .collect::<Result<Vec<_>>>()?;
    tables.push(("metrics.csv".to_owned(), Table::of(crate::train::run_metrics(run)?)));
    tables.push(("chance.csv".to_owned(), chance_table(run)));
    tables.push(("run.csv".to_owned(), about_table(run)));
    Ok(tables)
}
