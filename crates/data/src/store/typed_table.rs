//! Tables as people and spreadsheets save them.

use std::path::Path;

use super::{OpenFile, accuracy_matrix::find_matrix, column_name, tables::MAX_TABLE_BYTES};
use crate::{
    Error, Result,
    analysis::{AccuracyLog, Row, Table},
    spreadsheet::{Header, Problem, Sheet, one_spelling},
};

const LOG_COLUMNS: [&str; 5] = ["epoch", "trained_on", "tested_on", "position", "accuracy"];
const AVALANCHE_COLUMNS: [&str; 3] = ["training_exp", "eval_exp", "eval_accuracy"];

/// Reads anyone's accuracies: a table with the columns `epoch`, `trained_on`, `tested_on`, `position` and
/// `accuracy`; Avalanche's `eval_results.csv`; or a square matrix, with a row for the end of each experience
/// and a column for each test set.
///
/// Other columns, letter case, titles and empty rows are ignored. The separator may be a comma, a
/// semicolon or a tab, and numbers may have decimal commas or a percent sign.
pub fn read_accuracy_log(path: &Path) -> Result<AccuracyLog> {
    let sheet = Sheet::trimmed(&OpenFile::file(path)?.text(MAX_TABLE_BYTES)?);
    let (own, avalanche) =
        (sheet.header(&[&LOG_COLUMNS], column_name), sheet.header(&[&AVALANCHE_COLUMNS], column_name));
    let own_named = LOG_COLUMNS.len() - own.missing().len();
    let avalanche_named = AVALANCHE_COLUMNS.len() - avalanche.missing().len();
    let in_file = |problem| Error::file(path, problem);
    if own_named >= avalanche_named.max(2) {
        return accuracy_log(&table(path, &own, &LOG_COLUMNS).map_err(in_file)?);
    } else if avalanche_named > 1 {
        return avalanche_log(&table(path, &avalanche, &AVALANCHE_COLUMNS).map_err(in_file)?);
    }
    let matrix = find_matrix(&sheet).map_err(|fault| {
        let fault = fault.map(|fault| format!(". {fault}")).unwrap_or_default();
        let [own, avalanche] = [LOG_COLUMNS.join(", "), AVALANCHE_COLUMNS.join(", ")];
        let problem = format!(
            "is no table of accuracies. Its header must name {own}; or Avalanche's {avalanche}; or it must be a \
             square matrix of fractions from 0 to 1, with a row for the end of each experience, a column for each \
             test set in the same order, no gaps below the diagonal and no means{fault}"
        );
        Error::file(path, problem)
    })?;
    let mut log = AccuracyLog::default();
    for (row, trained_on) in matrix.into_iter().zip(1..) {
        for (accuracy, tested_on) in row.into_iter().zip(1..) {
            accuracy.map(|accuracy| log.add_end(trained_on, tested_on, accuracy)).transpose()?;
        }
    }
    Ok(log)
}

/// Avalanche counts experiences from 0, and writes `None` for a test before any training.
fn avalanche_log(table: &Table) -> Result<AccuracyLog> {
    let mut log = AccuracyLog::default();
    table.rows().first()?;
    for row in table.rows().iter().filter(|row| !matches!(row.text("training_exp"), Ok("none"))) {
        log.add_end(row.count("training_exp")? + 1, row.count("eval_exp")? + 1, row.number("eval_accuracy")?)
            .map_err(|error| row.problem(&error.to_string()))?;
    }
    Ok(log)
}

pub fn accuracy_log(table: &Table) -> Result<AccuracyLog> {
    let mut log = AccuracyLog::default();
    let mut add = |row: Row<'_>| {
        let (epoch, trained_on, position) =
            (row.count("epoch")?, row.count("trained_on")?, row.count("position")?);
        log.add(epoch, trained_on, row.text("tested_on")?, position, row.number("accuracy")?)
            .map_err(|error| row.problem(&error.to_string()))
    };
    table.rows().first()?;
    table.rows().iter().try_for_each(&mut add)?;
    Ok(log)
}

/// Some of the columns below a header, with every number in one spelling.
fn table(path: &Path, header: &Header<'_>, columns: &[&str]) -> Problem<Table> {
    let (rows, names) = (header.rows()?, &header.names);
    if let Some(twice) = columns.iter().find(|column| names.iter().filter(|name| name == column).count() > 1)
    {
        return Err(format!("has two columns named {twice}; remove one"));
    }
    let places =
        Vec::from_iter(columns.iter().filter_map(|column| names.iter().position(|name| name == column)));
    let mut cells = Vec::new();
    for row in rows {
        let (_, row) = row?;
        let cell = |&place: &usize| {
            one_spelling(row.get(place).unwrap_or_default(), names[place].ends_with("accuracy"))
        };
        cells.push(places.iter().map(cell).collect());
    }
    Ok(Table::new(path, columns.iter().map(|&column| column.to_owned()).collect(), cells))
}
