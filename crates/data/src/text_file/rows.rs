//! Rows of named cells, from JSON Lines, a JSON list, or CSV as people save it.

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

pub use crate::spreadsheet::Problem;
use crate::spreadsheet::{Header, Sheet};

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
        let (text, header) = (&sheet.text, sheet.header(self.columns, self.column_name));
        // JSON Lines below a comment are still JSON Lines, whose error then names the comment's line.
        let has_objects = || text.lines().any(|line| line.starts_with('{'));
        match text.trim_start().chars().next() {
            Some('[') => self.json_list(text, add),
            Some('{') => self.json_lines(text, add),
            _ if !header.missing().is_empty() && has_objects() => self.json_lines(text, add),
            _ => csv_rows(&header, add),
        }
    }

    fn cells(&self, object: Map<String, Value>) -> Cells {
        object.into_iter().map(|(key, value)| ((self.column_name)(&key), value)).collect()
    }

    fn json_lines(&self, text: &str, add: &mut dyn FnMut(usize, Cells) -> Problem<()>) -> Problem<()> {
        for (text, line) in text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
            let object = serde_json::from_str(text).map_err(|error| {
                format!(
                    "line {line} is no JSON object ({error}); write each {} as one object on one line",
                    self.noun
                )
            })?;
            add(line, self.cells(object))?;
        }
        Ok(())
    }

    fn json_list(&self, text: &str, add: &mut dyn FnMut(usize, Cells) -> Problem<()>) -> Problem<()> {
        let objects: Vec<Map<String, Value>> = serde_json::from_str(text).map_err(|error| {
            format!("is no JSON list of objects ({error}); write each {} as one object", self.noun)
        })?;
        // The parser tells no positions, so each object is passed over again to find the line on which it begins.
        let (mut start, mut end, mut line) = (0, 0, 1);
        for object in objects {
            let next = end + text[end..].find('{').unwrap_or_default();
            (line, start) = (line + text[start..next].matches('\n').count(), next);
            let mut rest = serde_json::Deserializer::from_str(&text[start..]).into_iter::<IgnoredAny>();
            rest.next();
            end = start + rest.byte_offset();
            add(line, self.cells(object))?;
        }
        Ok(())
    }
}

fn csv_rows(header: &Header<'_>, add: &mut dyn FnMut(usize, Cells) -> Problem<()>) -> Problem<()> {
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
