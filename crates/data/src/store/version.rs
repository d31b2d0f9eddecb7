//! The version that every stored file carries.

use std::path::Path;

use crate::{Error, Result, analysis::Table};

/// Refuses a format that is newer than this release knows.
pub fn check_format(found: i64, newest: i64, path: &Path) -> Result<()> {
    match found {
        ..=0 => {
            Err(Error::file(path, format!("has format {found}, but formats count from 1; restore the file")))
        }
        _ if found > newest => Err(Error::file(
            path,
            format!("has format {found}, but this version reads up to {newest}; upgrade lego-interp"),
        )),
        _ => Ok(()),
    }
}

/// The version of a folder of tables, which the last column of its `run.csv` or `runs.csv` gives.
pub const TABLES_FORMAT: i64 = 1;

/// Reads the `run.csv` or `runs.csv` that says what a folder of tables is about.
pub fn read_index(path: &Path) -> Result<Table> {
    let table = super::read_table(path)?;
    if table.columns().iter().any(|column| column == "format") {
        check_format(table.rows().first()?.count("format")? as i64, TABLES_FORMAT, path)?;
    }
    Ok(table)
}

/// Removes and checks a TOML file's `format`.
pub fn take_format(table: &mut toml::Table, newest: i64, path: &Path) -> Result<()> {
    let found = table.remove("format").and_then(|format| format.as_integer());
    let lacking = || Error::file(path, "has no `format`, so this program did not write it; restore the file");
    check_format(found.ok_or_else(lacking)?, newest, path)
}
