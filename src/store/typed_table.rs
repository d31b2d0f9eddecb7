//! Tables as people and spreadsheets save them.

use std::path::Path;

use super::{OpenFile, tables::MAX_TABLE_BYTES};
use crate::{
    Error, Result,
    analysis::{AccuracyLog, Row, Table},
    names::normal,
    spreadsheet::{SEPARATORS, records},
};

/// How far down a header may stand, below titles and empty rows.
const HEADER_SEARCH: usize = 50;

/// Reads anyone's table with the columns `epoch`, `trained_on`, `tested_on`, `position` and `accuracy`.
///
/// Other columns, letter case, titles and empty rows are ignored. The separator may be a comma, a
/// semicolon or a tab, and numbers may have decimal commas or a percent sign.
pub fn read_accuracy_log(path: &Path) -> Result<AccuracyLog> {
    let columns = ["epoch", "trained_on", "tested_on", "position", "accuracy"];
    accuracy_log(&read_typed(path, &OpenFile::file(path)?.text(MAX_TABLE_BYTES)?, &columns)?)
}

pub(crate) fn accuracy_log(table: &Table) -> Result<AccuracyLog> {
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

/// The named columns, with every number in one spelling.
fn read_typed(path: &Path, text: &str, columns: &[&str]) -> Result<Table> {
    let candidates = SEPARATORS.into_iter().flat_map(|separator| {
        let rows = records(text, separator).take(HEADER_SEARCH).map_while(|record| record.ok()).enumerate();
        rows.map(move |(index, row)| (separator, index, row.iter().map(column_name).collect::<Vec<_>>()))
    });
    let lacking = |names: &[String]| {
        columns.iter().copied().filter(|column| !names.iter().any(|name| name == column)).collect::<Vec<_>>()
    };
    let (separator, index, header) =
        candidates.min_by_key(|(_, _, names)| lacking(names).len()).unwrap_or_default();
    if !lacking(&header).is_empty() {
        let (lacking, all) = (lacking(&header).join(", "), columns.join(", "));
        return Err(Error::file(path, format!("has no column {lacking}; its header must name {all}")));
    }
    if let Some(twice) = columns.iter().find(|column| header.iter().filter(|name| name == column).count() > 1)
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
                one_spelling(record.get(place).unwrap_or_default(), header[place] == "accuracy")
            };
            cells.push(places.iter().map(cell).collect());
        }
    }
    Ok(Table::new(path, columns.iter().map(|&column| column.to_owned()).collect(), cells))
}

/// `0,95`, `95%` and `0.950` all become `0.95`; other text is put in lower case.
fn one_spelling(cell: &str, is_fraction: bool) -> String {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '"');
    let (digits, exponent) = cell.strip_suffix('%').map_or((cell, ""), |digits| (digits.trim_end(), "e-2"));
    // In a count, `1,000` may be one or a thousand, so it is left to be refused as no number.
    let ambiguous = !is_fraction && digits.split_once(',').is_some_and(|(_, rest)| rest.len() == 3);
    match format!("{}{exponent}", digits.replace(',', ".")).parse::<f64>() {
        Ok(number) if !ambiguous => number.to_string(),
        _ => cell.to_lowercase(),
    }
}
