//! A Cayley table as a spreadsheet saves it.

use std::path::Path;

use crate::task::Group;
use data::{
    Error, Result,
    spreadsheet::{Sheet, unguarded},
    text_file::read_text,
};

const MAX_FILE_BYTES: u64 = 8 << 20;

/// Titles above the table, empty rows and empty columns beside it are ignored.
pub(super) fn read_cayley_table(path: &Path) -> Result<Group> {
    let sheet = Sheet::trimmed(&read_text(path, MAX_FILE_BYTES)?);
    let mut readings =
        Vec::from_iter(sheet.grids(|cell| unguarded(cell).to_owned()).map(without_titles_and_margin));
    // Names may hold another separator, so the reading that is most nearly square is tried first.
    let rows_that_fit = |table: &[Vec<String>]| {
        table.iter().filter(|row| row.len() > 1 && row.len() == table[0].len()).count()
    };
    readings.sort_by_key(|table| std::cmp::Reverse(rows_that_fit(table)));
    let others = || readings[1..].iter().find_map(|table| Group::from_table(table).ok());
    Group::from_table(&readings[0])
        .or_else(|error| others().ok_or_else(|| Error::file(path, error.to_string())))
}

fn without_titles_and_margin(mut rows: Vec<Vec<String>>) -> Vec<Vec<String>> {
    let margin = rows.last().and_then(|row| row.iter().position(|cell| !cell.is_empty())).unwrap_or(0);
    // The header is the first row that names the element of either of the next two; one may be mistyped.
    let is_header = |index: &usize| {
        let names = rows[*index].get(margin + 1..).unwrap_or_default();
        let mut labels = rows[index + 1..].iter().take(2).filter_map(|row| row.get(margin));
        labels.any(|label| names.iter().any(|name| name.to_lowercase() == label.to_lowercase()))
    };
    let first_wide = rows.iter().position(|row| row.len() > margin + 2).unwrap_or(0);
    rows.drain(..(0..rows.len()).find(is_header).unwrap_or(first_wide));
    for row in &mut rows {
        row.drain(..row.iter().take(margin).take_while(|cell| cell.is_empty()).count());
    }
    rows
}
