//! Writing the tidy tables of one run.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use study::Measure as _;

use super::Measure;
use crate::{
    inspect::{
        Logs,
        tables::{about_table, chance_table},
    },
    runs::Run,
};
use data::{
    Error, Result,
    analysis::Table,
    error::require,
    store::{read_table, remove, write_file, write_table},
};

/// Beside a run's tables: the path of the run that they were made from.
const SOURCE: &str = "source.txt";

/// Writes one run's tables into a folder, and returns the files.
pub fn analyze(run: &Run, folder: &Path) -> Result<Vec<PathBuf>> {
    write(tables(run)?, folder)
}

/// Writes each run's tables into `runs/NAME` under a folder of analyses. Returns the files, and warnings of what
/// limits their meaning.
pub fn analyze_all(runs: &[Run], analyses: &Path) -> Result<(Vec<PathBuf>, BTreeSet<String>)> {
    for (index, run) in runs.iter().enumerate() {
        let (name, place) = (run.name(), run.location());
        if !run.is_finished() {
            return Err(Error::Failed(format!(
                "{} is unfinished; finish it with `train --resume`",
                place.display()
            )));
        }
        require!(
            runs[..index].iter().all(|other| other.name() != name || other.location() == place),
            "two runs are named {name}, so their tables would collide; rename one"
        );
    }
    let (mut files, mut warnings) = (Vec::new(), BTreeSet::new());
    for run in runs {
        files.extend(analyze_by_name(run, analyses)?);
        warnings.extend(run.config().warnings(run.config().task.length));
        warnings.extend(Logs::of(run)?.warning());
    }
    Ok((files, warnings))
}

/// Refuses a folder that holds the tables of another run of the same name.
fn analyze_by_name(run: &Run, analyses: &Path) -> Result<Vec<PathBuf>> {
    let (folder, tables) = (analyses.join("runs").join(run.name()), tables(run)?);
    let (source, recorded) = (source(run, analyses), std::fs::read_to_string(folder.join(SOURCE)).ok());
    let recorded = recorded.as_deref().map(str::trim_end);
    let would_change = |(name, table): &(String, Table)| {
        let path = folder.join(name);
        path.exists() && !read_table(&path).is_ok_and(|stored| stored.cells() == table.cells())
    };
    let is_another_runs = match recorded {
        Some(recorded) => recorded != source && tables.iter().any(would_change),
        // Tables without a source are told apart by the training log, or else by the run's description.
        None => {
            let log = Measure::Accuracy.file();
            let identifying = if folder.join(&log).exists() { &log } else { "run.csv" };
            tables.iter().filter(|(name, _)| name == identifying).any(would_change)
        }
    };
    if is_another_runs {
        let origin = recorded.map(|recorded| format!(" ({recorded})")).unwrap_or_default();
        return Err(Error::file(
            folder,
            format!(
                "holds the tables of another run of this name{origin}; rename the run, choose another folder with \
                 --analyses, or delete these tables"
            ),
        ));
    }
    write_file(&folder.join(SOURCE), format!("{source}\n").as_bytes())?;
    write(tables, &folder)
}

/// The run's path. If the run lies in the folder that holds the analyses, the path is relative to that folder, so that
/// a project can be moved.
fn source(run: &Run, analyses: &Path) -> String {
    let place = run.location().canonicalize().unwrap_or_else(|_| run.location());
    let project = std::path::absolute(analyses).ok().and_then(|path| path.parent()?.canonicalize().ok());
    project.and_then(|project| place.strip_prefix(project).ok()).unwrap_or(&place).display().to_string()
}

/// Makes all tables before any is written, so that a damaged run leaves its old tables whole.
fn tables(run: &Run) -> Result<Vec<(String, Table)>> {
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

fn write(tables: Vec<(String, Table)>, folder: &Path) -> Result<Vec<PathBuf>> {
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
