//! Rows of named cells, from JSON Lines or from CSV as people save it.

use serde_json::Value;

pub use crate::spreadsheet::Problem;
use crate::spreadsheet::Sheet;

/// One row's cells by column.
pub type Cells = Vec<(String, Value)>;

/// A row's cell in a column, unless the cell is absent, null or empty.
pub fn filled_cell<'a>(cells: &'a Cells, name: &str) -> Problem<Option<&'a Value>> {
    let mut found = cells.iter().filter(|(column, _)| column == name).map(|(_, value)| value);
    match (found.next(), found.next()) {
        (_, Some(_)) => Err(format!("has `{name}` twice; remove one")),
        (value, _) => Ok(value.filter(|value| !value.is_null() && *value != "")),
    }
}

/// What a kind of file holds.
pub struct Layout<'a> {
    /// What one row is, such as `pair`.
    pub noun: &'a str,
    /// A CSV file's header must name all the columns of one of these sets.
    pub columns: &'a [&'a [&'a str]],
    /// Gives every spelling of a column's name one form.
    pub column_name: fn(&str) -> String,
}

impl Layout<'_> {
    /// Hands each row to `add`, with its line. No space is trimmed from a cell.
    pub fn read(&self, text: &str, add: &mut dyn FnMut(usize, Cells) -> Problem<()>) -> Problem<()> {
        let sheet = Sheet::verbatim(text);
        match sheet.text.trim_start().starts_with(['{', '[']) {
            true => self.json_rows(&sheet.text, add),
            false => self.csv_rows(&sheet, add),
        }
    }

    fn json_rows(&self, text: &str, add: &mut dyn FnMut(usize, Cells) -> Problem<()>) -> Problem<()> {
        for (text, line) in text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
            let object: serde_json::Map<String, Value> = serde_json::from_str(text).map_err(|error| {
                format!(
                    "line {line} is no JSON object ({error}); write each {} as one object on one line",
                    self.noun
                )
            })?;
            add(line, object.into_iter().map(|(key, value)| ((self.column_name)(&key), value)).collect())?;
        }
        Ok(())
    }

    fn csv_rows(&self, sheet: &Sheet, add: &mut dyn FnMut(usize, Cells) -> Problem<()>) -> Problem<()> {
        let header = sheet.header(self.columns, self.column_name);
        let rows = header.rows()?;
        let padded_names = header.typed.iter().filter(|name| name.trim() != *name).count();
        if padded_names > usize::from(header.names.len() > 2) {
            return Err("has spaces around the names in its header, so a space in a cell may be padding or may belong to \
                        the text; remove all padding, and keep only the spaces that the model is to see"
                .to_owned());
        }
        for row in rows {
            let (line, cells) = row?;
            add(line, header.names.iter().cloned().zip(cells.iter().map(Value::from)).collect())?;
        }
        Ok(())
    }
}
