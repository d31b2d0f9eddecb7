//! Keeping forward transfer out of a study's tables where the aids of a run leave it undefined.
//!
//! Stored tables may hold such a value, and their runs may be long gone. So the rule goes by the study's list of
//! runs, and is applied whenever a table is written or read.

use std::{collections::HashMap, path::Path};

use study::{Measure as _, REASON};

use super::Measure;
use crate::{config::AidsConfig, runs::Run};
use data::{
    Result,
    analysis::{Metric, Row, Table, continual_metrics},
    store::read_accuracy_log,
};

pub(super) const TRANSFER: &str = "forward_transfer";

/// Replaces each undefined forward transfer by its reason. The table `league` gains a column for that.
pub(super) fn without_undefined_transfer(table: Table, measure: Measure, runs: &Table) -> Result<Table> {
    let value_column = match measure {
        Measure::Metrics => "value",
        Measure::League => TRANSFER,
        _ => return Ok(table),
    };
    let mut aided = Vec::new();
    for run in runs.rows().iter() {
        aided.extend(AidsConfig::why_no_transfer(run.text("aids")?).map(|reason| (run, reason)));
    }
    if aided.is_empty() || table.cells().is_empty() {
        return Ok(table);
    }
    let mut columns = table.columns().to_vec();
    if !columns.iter().any(|column| column == REASON) {
        columns.push(REASON.to_owned());
    }
    let labels = Vec::from_iter(columns.iter().take_while(|column| *column != "seed").map(String::as_str));
    let labels = [&labels[..], &["seed"]].concat();
    // `runs.csv` writes an axis of `epochs` without the spaces of its label.
    let key = |row: Row<'_>| {
        let cell = |label: &&str| {
            let text = row.text(label).or_else(|_| row.text(label.trim_start_matches("axis_")))?;
            Ok(if *label == "epochs" { text.replace(' ', "") } else { text.to_owned() })
        };
        labels.iter().map(cell).collect::<Result<Vec<_>>>()
    };
    let reasons = aided.into_iter().map(|(run, reason)| Ok((key(run)?, reason)));
    let reasons = reasons.collect::<Result<HashMap<_, _>>>()?;
    let mut cells = Vec::new();
    for row in table.rows().iter() {
        let has_transfer = measure == Measure::League || row.text("metric")? == TRANSFER;
        let reason = reasons.get(&key(row)?).filter(|_| has_transfer);
        let cell = |column: &String| match reason {
            Some(_) if column == value_column => String::new(),
            Some(reason) if column == REASON => reason.to_string(),
            _ => row.text(column).unwrap_or_default().to_owned(),
        };
        cells.push(columns.iter().map(cell).collect());
    }
    Ok(Table::new(Path::new(&measure.file()), columns, cells))
}

/// The metrics of a file of accuracies. If the file is a run's log, that run's aids decide whether forward transfer is
/// defined.
pub fn metrics_of_table(path: &Path) -> Result<Vec<Metric>> {
    let mut metrics = continual_metrics(&read_accuracy_log(path)?);
    let file = path.canonicalize().ok().filter(|file| file.ends_with("accuracy.csv"));
    let run = file.and_then(|file| Run::open(file.parent()?).ok());
    if let Some(reason) = run.and_then(|run| AidsConfig::why_no_transfer(run.config().aids.summary())) {
        for metric in metrics.iter_mut().filter(|metric| metric.metric == TRANSFER) {
            *metric = Metric::new(metric.metric, Err(reason.to_owned()));
        }
    }
    Ok(metrics)
}
