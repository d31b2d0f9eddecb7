//! TOML as users write it.

use std::path::Path;

use toml::{Table, Value};

use crate::{Result, error::usage, text_file::read_text};

/// Room for the largest Cayley table.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Every value of a nested table under its dotted key.
pub(crate) fn dotted(table: Table) -> Vec<(String, Value)> {
    let flatten = |(key, value): (String, Value)| match value {
        Value::Table(inner) => {
            dotted(inner).into_iter().map(|(name, value)| (format!("{key}.{name}"), value)).collect()
        }
        _ => vec![(key, value)],
    };
    table.into_iter().flat_map(flatten).collect()
}

pub(crate) fn parse_toml(path: &Path) -> Result<Table> {
    read_text(path, MAX_FILE_BYTES)?.parse().map_err(|error| usage!("{}: {error}", path.display()))
}
