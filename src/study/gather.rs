//! Writing tidy tables: of a whole study, or of single runs.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Cache, Measure, Status, Study};
use crate::{
    Result,
    analysis::Table,
    inspect::tables::about_table,
    store::{Run, remove, write_table},
};

/// Writes `runs.csv`, which lists every run with its status, and the study's tables of the finished ones.
/// Returns the files.
pub fn gather(study: &Study, cache: &Cache) -> Result<Vec<PathBuf>> {
    let (mut runs, mut finished) = (Table::default(), Vec::new());
    for run in &study.runs {
        let (config, status) = (&run.job.config, cache.status(&run.job));
        let (word, reason) = match &status {
            Status::Finished => ("finished", None),
            Status::Failed(reason) => ("failed", Some(reason)),
            _ => ("unfinished", None),
        };
        let model = &config.model;
        let row = json!({
            "arch": model.arch, "layers": model.layers, "heads": model.heads, "width": model.width,
            "preset": config.preset, "encoding": config.task.encoding, "aids": config.aids.summary(),
            "test_chains": config.task.test_chains, "inputs": config.record.inputs,
            "id": run.job.id(), "status": word, "reason": reason,
        });
        runs.append(&run.labels, &Table::of([row]));
        finished.extend((status == Status::Finished).then_some(run));
    }
    let mut files = Vec::new();
    for &measure in Measure::ALL {
        let (path, mut table) = (study.folder.join(measure.file()), Table::default());
        let first_seed = study.runs.first().map(|run| run.job.config.seed);
        for run in finished.iter().filter(|_| study.tables.contains(&measure)) {
            if measure != Measure::Heatmap || Some(run.job.config.seed) == first_seed {
                table.append(&run.labels, &cache.table(&run.job, measure)?);
            }
        }
        if table.cells().is_empty() {
            // A table from an earlier version of the study must not pass for this one's.
            if study.folder.join("runs.csv").exists() {
                remove(&path)?;
            }
            continue;
        }
        write_table(
            &path,
            &if measure == Measure::Curves {
                table.over_seeds("accuracy", &["loss", "step"])?
            } else {
                table
            },
        )?;
        files.push(path);
    }
    files.push(study.folder.join("runs.csv"));
    write_table(&study.folder.join("runs.csv"), &runs)?;
    Ok(files)
}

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
    tables.push(("metrics.csv".to_owned(), Table::of(crate::train::run_metrics(run)?)));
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
