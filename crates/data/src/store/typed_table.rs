//! Tables as people and spreadsheets save them.

use std::path::Path;

use super::{OpenFile, accuracy_matrix::find_matrix, tables::MAX_TABLE_BYTES};
use crate::{
    Error, Result,
    analysis::{AccuracyLog, Row, Table},
    names::normal,
    spreadsheet::{SEPARATORS, one_spelling, records},
};

/// How far down a header may stand, below titles and empty rows.
const HEADER_SEARCH: usize = 50;

const LOG_COLUMNS: [&str; 5] = ["epoch", "trained_on", "tested_on", "position", "accuracy"];
const AVALANCHE_COLUMNS: [&str; 3] = ["training_exp", "eval_exp", "eval_accuracy"];

/// Reads anyone's accuracies: a table with the columns `epoch`, `trained_on`, `tested_on`, `position` and
/// `accuracy`; Avalanche's `eval_results.csv`; or a square matrix, with a row for the end of each experience
/// and a column for each test set.
///
/// Other columns, letter case, titles and empty rows are ignored. The separator may be a comma, a
/// semicolon or a tab, and numbers may have decimal commas or a percent sign.
pub fn read_accuracy_log(path: &Path) -> Result<AccuracyLog> {
    let text = OpenFile::file(path)?.text(MAX_TABLE_BYTES)?;
    let [own, avalanche] = [&LOG_COLUMNS[..], &AVALANCHE_COLUMNS].map(|columns| Header::find(&text, columns));
    if own.named() >= avalanche.named().max(2) {
        return accuracy_log(&own.table(path, &text)?);
    } else if avalanche.named() > 1 {
        return avalanche_log(&avalanche.table(path, &text)?);
    }
    let matrix = find_matrix(&text).ok_or_else(|| {
        let [own, avalanche] = [LOG_COLUMNS.join(", "), AVALANCHE_COLUMNS.join(", ")];
        let problem = format!(
            "is no table of accuracies. Its header must name {own}; or Avalanche's {avalanche}; or it must be a \
             square matrix of fractions from 0 to 1, with a row for the end of each experience, a column for each \
             test set in the same order, no gaps below the diagonal and no means"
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

fn column_name(cell: &str) -> String {
    normal(&cell.trim_matches(['"', ' ']).replace(char::is_whitespace, "_"))
}

/// The row that names the most of some columns.
struct Header<'a> {
    columns: &'a [&'a str],
    separator: u8,
    index: usize,
    names: Vec<String>,
}

impl<'a> Header<'a> {
    fn find(text: &str, columns: &'a [&'a str]) -> Self {
        let candidates = SEPARATORS.into_iter().flat_map(|separator| {
            let rows =
                records(text, separator).take(HEADER_SEARCH).map_while(|record| record.ok()).enumerate();
            rows.map(move |(index, row)| Self {
                columns,
                separator,
                index,
                names: row.iter().map(column_name).collect(),
            })
        });
        let none = Self { columns, separator: b',', index: 0, names: Vec::new() };
        candidates.min_by_key(|header| header.lacking().len()).unwrap_or(none)
    }

    fn lacking(&self) -> Vec<&str> {
        self.columns.iter().copied().filter(|column| !self.names.iter().any(|name| name == column)).collect()
    }

    fn named(&self) -> usize {
        self.columns.len() - self.lacking().len()
    }

    /// The columns below it, with every number in one spelling.
    fn table(&self, path: &Path, text: &str) -> Result<Table> {
        let Self { columns, separator, index, names: ref header } = *self;
        if !self.lacking().is_empty() {
            let (lacking, all) = (self.lacking().join(", "), columns.join(", "));
            return Err(Error::file(path, format!("has no column {lacking}; its header must name {all}")));
        }
        if let Some(twice) =
            columns.iter().find(|column| header.iter().filter(|name| name == column).count() > 1)
        {
            return Err(Error::file(path, format!("has two columns named {twice}; remove one")));
        }
        let places: Vec<_> =
            columns.iter().filter_map(|column| header.iter().position(|name| name == column)).collect();
        let mut cells = Vec::new();
        for record in records(text, separator).skip(index + 1) {
            let record = record.map_err(|error| Error::file(path, error.to_string()))?;
            if record.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
                let line = record.position().map_or(0, csv::Position::line);
                return Err(Error::file(
                    path,
                    format!("line {line} has more cells than the header; quote decimal commas"),
                ));
            }
            let repeats_header = record.iter().map(column_name).eq(header.iter().cloned());
            if !repeats_header && record.iter().any(|cell| !cell.is_empty()) {
                let cell = |&place: &usize| {
                    one_spelling(record.get(place).unwrap_or_default(), header[place].ends_with("accuracy"))
                };
                cells.push(places.iter().map(cell).collect());
            }
        }
        Ok(Table::new(path, columns.iter().map(|&column| column.to_owned()).collect(), cells))
    }
}
