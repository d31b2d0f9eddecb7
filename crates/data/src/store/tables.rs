//! Tables as CSV files.

use std::path::Path;

use super::{OpenFile, write_file};
use crate::{
    Error, Result,
    analysis::Table,
    spreadsheet::{guarded, unguarded},
};

pub const MAX_TABLE_BYTES: u64 = 512 << 20;

pub fn csv_bytes<'a>(rows: impl IntoIterator<Item = &'a [String]>) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(|cell| guarded(cell))).expect("writing to memory cannot fail");
    }
    writer.into_inner().expect("writing to memory cannot fail")
}

/// Writes a table. Text that a spreadsheet would take for a formula gets a leading `'`.
pub fn write_table(path: &Path, table: &Table) -> Result<()> {
    write_file(path, &csv_bytes([table.columns()].into_iter().chain(table.cells().iter().map(Vec::as_slice))))
}

/// Reads a table that [`write_table`] wrote.
pub fn read_table(path: &Path) -> Result<Table> {
    from_file(OpenFile::file(path)?)
}

pub fn from_file(file: OpenFile) -> Result<Table> {
    let path = file.path.clone();
    parse(&path, &file.text(MAX_TABLE_BYTES)?)
}

/// Reads a log that is still being written, and so may not exist yet, or end in half a row.
pub fn from_growing_file(path: &Path, file: Option<OpenFile>) -> Result<Table> {
    let text = file.map(|file| file.text(MAX_TABLE_BYTES)).transpose()?.unwrap_or_default();
    parse(path, &text[..text.rfind('\n').map_or(0, |end| end + 1)])
}

pub fn parse(path: &Path, text: &str) -> Result<Table> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    let rows = reader
        .records()
        .map(|record| record.map(|record| record.iter().map(|cell| unguarded(cell).to_owned()).collect()));
    let mut rows = rows
        .collect::<std::result::Result<Vec<Vec<String>>, _>>()
        .map_err(|error| Error::file(path, format!("is not a whole table ({error}); make it again")))?
        .into_iter();
    Ok(Table::new(path, rows.next().unwrap_or_default(), rows.collect()))
}
