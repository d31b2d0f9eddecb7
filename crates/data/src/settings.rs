//! What the builders of configs share: settings under dotted keys, from files, flags and `--set`.

use std::path::Path;

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::{
    Result,
    error::{suggest, usage},
    toml_file::{parse_toml, typed_value},
};

/// A dotted key, such as `train.epochs`, and its value.
pub type Setting = (String, Value);

/// The settings of a config file, and whether the file is a run's own `run.toml`.
pub fn read_settings(path: &Path) -> Result<(Table, bool)> {
    let mut table = parse_toml(path)?;
    let is_a_runs = table.remove("provenance").is_some();
    table.remove("format");
    table.remove("imported");
    if is_a_runs {
        table.remove("kind");
    }
    Ok((table, is_a_runs))
}

/// The key and the value of `key=value`.
pub fn read_assignment(assignment: &str) -> Result<(&str, Value)> {
    let (key, text) = assignment
        .split_once('=')
        .ok_or_else(|| usage!("cannot read the setting `{assignment}`; write it like `train.epochs=20`"))?;
    Ok((key, typed_value(text)))
}

/// The usual value of a key. An unknown key is refused, with the known one that was probably meant.
pub fn usual_value<'a>(key: &str, known: &'a [Setting]) -> Result<&'a Value> {
    if let Some((_, usual)) = known.iter().find(|(known, _)| known == key) {
        return Ok(usual);
    }
    let keys = Vec::from_iter(known.iter().map(|(key, _)| key.as_str()));
    let remedy = match keys.iter().find(|known| known.rsplit('.').next() == key.rsplit('.').next()) {
        Some(misplaced) => format!("did you mean `{misplaced}`?"),
        None => suggest(key, &keys),
    };
    Err(usage!("unknown setting `{key}`; {remedy}"))
}

/// A setting as a message names it.
pub fn shown(key: &str, value: &Value) -> String {
    if value.is_array() { key.to_owned() } else { format!("{key} = {value}") }
}

/// Puts a value under a dotted key, and makes the tables on the way to it.
pub fn lay(table: &mut Table, key: &str, value: Value) {
    let Some((section, rest)) = key.split_once('.') else { return drop(table.insert(key.to_owned(), value)) };
    let mut inner = table.get(section).and_then(Value::as_table).cloned().unwrap_or_default();
    lay(&mut inner, rest, value);
    table.insert(section.to_owned(), inner.into());
}

/// A table with settings laid over it in turn, read as a `T`.
pub fn merged<'a, T: DeserializeOwned>(
    mut table: Table,
    settings: impl IntoIterator<Item = &'a Setting>,
) -> Result<T> {
    settings.into_iter().for_each(|(key, value)| lay(&mut table, key, value.clone()));
    table.try_into().map_err(|error: toml::de::Error| usage!("{}", error.message()))
}
