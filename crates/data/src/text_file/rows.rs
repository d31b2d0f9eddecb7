//! Rows of named cells, from JSON Lines, a JSON list, or CSV as people save it.

use std::io::{Chain, Cursor, Read};

use serde_json::{Map, Value};

use super::records::{Boundary, Record, Records, not_utf8};
pub use crate::spreadsheet::Problem;
use crate::spreadsheet::{Columns, Sheet};

/// A file's format and header are worked out from this many of its first bytes.
const HEAD_BYTES: u64 = 1 << 20;
/// A table that is copied from a chat or a README has this Markdown fence around it.
const FENCE: &str = "```";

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
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// What one row is, such as `pair`.
    pub noun: &'static str,
    /// A CSV file's header must name all the columns of one of these sets.
    pub columns: &'static [&'static [&'static str]],
    /// Gives every spelling of a column's name one form.
    pub column_name: fn(&str) -> String,
}

/// How one file writes its rows. With it, any of its records can be read again alone.
#[derive(Clone, Debug)]
pub struct Format {
    layout: Layout,
    syntax: Syntax,
}

#[derive(Clone, Debug)]
enum Syntax {
    JsonLines,
    JsonList,
    Csv(Columns),
}

/// The rows of a stream, each with the record that it came from. Only one row is in memory at a time.
pub struct Rows<R: Read> {
    pub format: Format,
    records: Records<Chain<Cursor<Vec<u8>>, R>>,
    is_fenced: bool,
    /// The brackets of a JSON list that have been passed.
    brackets: String,
}

impl Layout {
    /// Hands each row to `add`, with its line. No space is trimmed from a cell.
    pub fn read(self, text: &str, add: &mut dyn FnMut(usize, Cells) -> Problem<()>) -> Problem<()> {
        self.rows(text.as_bytes())?
            .try_for_each(|row| row.and_then(|(record, cells)| add(record.line, cells)))
    }

    pub fn rows<R: Read>(self, mut reader: R) -> Problem<Rows<R>> {
        let mut head = Vec::new();
        let read = reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
        read.map_err(|error| format!("cannot be read: {error}"))?;
        let text = head.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        // The head may end within a letter.
        if head.len() - text.len() > 3 {
            return Err(not_utf8(1 + text.matches('\n').count()));
        }
        let text = text.trim_start_matches('\u{feff}');
        let is_fenced = text.starts_with(FENCE);
        let sheet = Sheet::verbatim(text.trim_start_matches(|letter| is_fenced && !"\r\n".contains(letter)));
        let header = sheet.header(self.columns, self.column_name);
        // JSON Lines below a comment are still JSON Lines, whose error then names the comment's line.
        let has_objects = || sheet.text.lines().any(|line| line.starts_with('{'));
        let (syntax, boundary, skipped) = match sheet.text.trim_start().chars().next() {
            Some('[') => (Syntax::JsonList, Boundary::Object, 0),
            Some('{') | None => (Syntax::JsonLines, Boundary::Line, 0),
            _ if !header.missing().is_empty() && has_objects() => (Syntax::JsonLines, Boundary::Line, 0),
            _ => {
                let columns = header.columns()?;
                let padded_names = header.typed.iter().filter(|name| name.trim() != *name).count();
                if padded_names > usize::from(header.names.len() > 2) {
                    return Err(PADDED.to_owned());
                }
                let boundary = Boundary::Csv { separator: columns.separator };
                (Syntax::Csv(columns), boundary, header.index + 1)
            }
        };
        let mut records = Records::new(Cursor::new(head).chain(reader), boundary);
        records.by_ref().take(usize::from(is_fenced) + skipped).try_for_each(|record| record.map(drop))?;
        Ok(Rows { format: Format { layout: self, syntax }, records, is_fenced, brackets: String::new() })
    }
}

const PADDED: &str = "has spaces around the names in its header, so a space in a cell may be padding or may belong to the \
                      text; remove all padding, and keep only the spaces that the model is to see";

impl Format {
    /// A record's cells, unless it is empty or repeats the header.
    pub fn cells(&self, Record { line, text, .. }: &Record) -> Problem<Option<Cells>> {
        let Layout { noun, column_name, .. } = self.layout;
        if let Syntax::Csv(columns) = &self.syntax {
            let named =
                |cells| columns.names.iter().cloned().zip(Vec::into_iter(cells).map(Value::String)).collect();
            return Ok(columns.cells(*line, text)?.map(named));
        }
        if text.trim().is_empty() {
            return Ok(None);
        }
        let object: Map<String, Value> = serde_json::from_str(text).map_err(|error| match self.syntax {
            Syntax::JsonList => self.no_list(&format!("in the object that begins on line {line}: {error}")),
            _ => format!(
                "line {line} is no JSON object ({}); write each {noun} as one object on one line",
                error.to_string().replace("at line 1 column", "at column")
            ),
        })?;
        Ok(Some(object.into_iter().map(|(key, value)| (column_name(&key), value)).collect()))
    }

    fn no_list(&self, cause: &str) -> String {
        format!("is no JSON list of objects ({cause}); write each {} as one object", self.layout.noun)
    }
}

impl<R: Read> Rows<R> {
    fn read(&mut self) -> Problem<Option<(Record, Cells)>> {
        let is_list = matches!(self.format.syntax, Syntax::JsonList);
        for record in self.records.by_ref() {
            let record = record?;
            if self.is_fenced && record.text.trim() == FENCE {
                continue;
            }
            if is_list && !(record.text.starts_with('{') && self.brackets == "[") {
                self.brackets +=
                    &record.text.replace(|letter: char| letter == ',' || letter.is_whitespace(), "");
                if !"[]".starts_with(&self.brackets) {
                    return Err(self.format.no_list(&format!("line {} has something else", record.line)));
                }
            } else if let Some(cells) = self.format.cells(&record)? {
                return Ok(Some((record, cells)));
            }
        }
        if is_list && self.brackets != "[]" {
            Err(self.format.no_list("it ends before its `]`"))
        } else {
            Ok(None)
        }
    }
}

impl<R: Read> Iterator for Rows<R> {
    type Item = Problem<(Record, Cells)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
