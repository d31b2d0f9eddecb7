//! Rows of named cells, from JSON Lines, JSON, CSV as people save it, or plain lines.

use std::io::{Chain, Cursor, Read};

use serde_json::{Map, Value};

use super::{
    columns::{Columns, Naming},
    json_start::{ObjectFile, lacking},
    records::{Boundary, Record, Records, not_utf8},
};
pub use crate::spreadsheet::Problem;
use crate::spreadsheet::{HeaderRow, Sheet};

/// A file's format and header are worked out from this many of its first bytes.
const HEAD_BYTES: u64 = 1 << 20;
/// A table that is copied from a chat or a README has this Markdown fence around it.
const FENCE: &str = "```";
/// The column of a plain line, and of a string in a JSON list.
const TEXT: &str = "text";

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

/// One row of a file.
#[derive(Clone, Debug)]
pub struct Row {
    /// The file's cells, and a copy of some under our names.
    pub cells: Cells,
    /// The file's own names.
    pub keys: Vec<String>,
    pub(super) sources: Vec<(String, String)>,
}

impl Row {
    /// What the file calls one of our columns.
    pub fn source<'a>(&'a self, column: &'a str) -> &'a str {
        self.sources.iter().find(|(name, _)| name == column).map_or(column, |(_, source)| source)
    }
}

/// What a kind of file holds.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// What one row is, such as `pair`.
    pub noun: &'static str,
    /// A file must have all the columns of one of these sets.
    pub columns: &'static [&'static [&'static str]],
    /// The other columns that are read. `NAME` at the end of one stands for any name.
    pub optional: &'static [&'static str],
    /// What published files call a column. These names count only in a file that lacks ours.
    pub other_names: &'static [(&'static str, &'static [&'static str])],
    /// Gives every spelling of a column's name one form.
    pub column_name: fn(&str) -> String,
}

/// How one file writes its rows. With it, any of its records can be read again alone.
#[derive(Clone, Debug)]
pub struct Format {
    naming: Naming,
    syntax: Syntax,
}

#[derive(Clone, Debug)]
enum Syntax {
    PlainLines,
    JsonLines,
    /// Objects one after another, with no list around them.
    JsonObjects,
    JsonList {
        is_in_object: bool,
    },
    Csv(HeaderRow),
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
    pub(super) fn all_columns(&self) -> Vec<&'static str> {
        let mut all = [self.columns.concat(), self.optional.to_vec()].concat();
        all.sort_unstable();
        all.dedup();
        all
    }

    pub(super) fn has(&self, column: &str) -> bool {
        let fits =
            |own: &&str| own.strip_suffix("NAME").map_or(*own == column, |start| column.starts_with(start));
        self.all_columns().iter().any(fits)
    }

    pub(super) fn aliases(&self, column: &str) -> &'static [&'static str] {
        self.other_names.iter().find(|(name, _)| *name == column).map_or(&[], |(_, aliases)| *aliases)
    }

    /// Starts to read a stream. No space is trimmed from a cell. With `plain`, the stream is plain text that is cut at
    /// that boundary, unless columns are mapped or it begins with a row of JSON.
    pub fn rows<R: Read>(
        self,
        mut reader: R,
        columns: &Columns,
        plain: Option<Boundary>,
    ) -> Problem<Rows<R>> {
        let (naming, mut head) = (Naming::new(self, columns)?, Vec::new());
        let read = reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
        read.map_err(|error| format!("cannot be read: {error}"))?;
        let text = head.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        // The head may end within a letter.
        if head.len() - text.len() > 3 {
            return Err(not_utf8(1 + text.matches('\n').count()));
        }
        let unmarked = text.trim_start_matches('\u{feff}');
        let plain = plain.filter(|_| columns.is_empty() && lacking(&naming, unmarked) != Some(0));
        let is_fenced = plain.is_none() && unmarked.starts_with(FENCE);
        let body = unmarked.trim_start_matches(|letter| is_fenced && !"\r\n".contains(letter));
        let (mut skipped_records, mut skipped_bytes) = (usize::from(is_fenced), 0);
        let (syntax, boundary) = match (plain, body.trim_start().chars().next()) {
            (Some(boundary), _) => (Syntax::PlainLines, boundary),
            (_, None) => (Syntax::JsonLines, Boundary::Line),
            (_, Some('[')) => (Syntax::JsonList { is_in_object: false }, Boundary::Json),
            (_, Some('{')) => match ObjectFile::of(&naming, text, text.len() - body.trim_start().len()) {
                ObjectFile::Lines => (Syntax::JsonLines, Boundary::Line),
                ObjectFile::Objects => (Syntax::JsonObjects, Boundary::Json),
                ObjectFile::Holder(list) => {
                    (skipped_records, skipped_bytes) = (0, list);
                    (Syntax::JsonList { is_in_object: true }, Boundary::Json)
                }
            },
            _ => match header_of(&naming, body)? {
                None => (Syntax::JsonLines, Boundary::Line),
                Some((header, index)) => {
                    skipped_records += index + 1;
                    let boundary = Boundary::Csv { separator: header.separator };
                    (Syntax::Csv(header), boundary)
                }
            },
        };
        let mut records = Records::new(Cursor::new(head).chain(reader), boundary);
        records.pass_over(skipped_bytes);
        records.by_ref().take(skipped_records).try_for_each(|record| record.map(drop))?;
        Ok(Rows { format: Format { naming, syntax }, records, is_fenced, brackets: String::new() })
    }
}

/// A CSV file's header, and how many rows stand above it. JSON Lines below a comment have none, and their error then
/// names the comment's line.
fn header_of(naming: &Naming, text: &str) -> Problem<Option<(HeaderRow, usize)>> {
    let (sheet, layout) = (Sheet::verbatim(text), naming.layout);
    let header = sheet
        .closest_header(layout.columns, layout.column_name, |header| naming.missing(&header.names).len());
    match naming.require(&header.names) {
        Err(_) if sheet.text.lines().any(|line| line.starts_with('{')) => return Ok(None),
        checked => checked?,
    }
    if header.may_have_padded_cells() {
        return Err(PADDED.to_owned());
    }
    Ok(Some((header.row(), header.index)))
}

const PADDED: &str = "has spaces around the names in its header, so a space in a cell may be padding or may belong to the \
                      text; remove all padding, and keep only the spaces that the model is to see";

impl Format {
    pub fn is_plain(&self) -> bool {
        matches!(self.syntax, Syntax::PlainLines)
    }

    /// A record's row, unless it is empty or repeats the header. A plain line loses the space around it.
    pub fn row(&self, Record { line, text, .. }: &Record) -> Problem<Option<Row>> {
        let Layout { noun, column_name, .. } = self.naming.layout;
        let cells = match &self.syntax {
            _ if text.trim().is_empty() => return Ok(None),
            Syntax::PlainLines => vec![(TEXT.to_owned(), text.trim().into())],
            Syntax::Csv(header) => {
                let Some(cells) = header.cells(*line, text)? else { return Ok(None) };
                // A row may leave off its empty last cells, which a user's map must still find.
                let empty = if self.naming.is_mapped() { header.names.len() } else { 0 };
                let cells = cells.into_iter().chain(std::iter::repeat_n(String::new(), empty));
                header.names.iter().cloned().zip(cells.map(Value::String)).collect()
            }
            Syntax::JsonList { .. } if text.starts_with('"') => {
                let string = serde_json::from_str(text);
                vec![(
                    TEXT.to_owned(),
                    string.map_err(|error| self.no_list(&format!("line {line}: {error}")))?,
                )]
            }
            syntax => {
                let object: Map<String, Value> =
                    serde_json::from_str(text).map_err(|error| match syntax {
                        Syntax::JsonLines => format!(
                            "line {line} is no JSON object ({}); write each {noun} as one object on one line",
                            error.to_string().replace("at line 1 column", "at column")
                        ),
                        _ => self.no_list(&format!("in the object that begins on line {line}: {error}")),
                    })?;
                object.into_iter().map(|(key, value)| (column_name(&key), value)).collect()
            }
        };
        self.naming.row(cells).map(Some).map_err(|problem| format!("line {line} {problem}"))
    }

    fn no_list(&self, cause: &str) -> String {
        format!("is no JSON list of objects ({cause}); write each {} as one object", self.naming.layout.noun)
    }
}

impl<R: Read> Rows<R> {
    /// Whether a record is a row, and not some of the JSON around the rows.
    fn is_row(&mut self, Record { line, text, .. }: &Record) -> Problem<bool> {
        let is_filler = |letter: char| letter == ',' || letter.is_whitespace();
        let is_in_object = match self.format.syntax {
            _ if self.is_fenced && text.trim() == FENCE => return Ok(false),
            Syntax::JsonObjects => return Ok(!text.chars().all(is_filler)),
            Syntax::JsonList { is_in_object } => is_in_object,
            _ => return Ok(true),
        };
        if self.brackets == "[" && text.starts_with(['{', '"']) {
            return Ok(true);
        }
        if is_in_object && self.brackets == "[]" {
            return match lacking(&self.format.naming, text) {
                Some(0) => {
                    Err(format!("has a second list of rows on line {line}; keep one list in the file"))
                }
                _ => Ok(false),
            };
        }
        let own = text.split_inclusive(']').take(if is_in_object { 1 } else { usize::MAX });
        self.brackets.extend(own.flat_map(str::chars).filter(|&letter| !is_filler(letter)));
        match "[]".starts_with(&self.brackets) {
            true => Ok(false),
            false => Err(self.format.no_list(&format!("line {line} has something else"))),
        }
    }

    fn read(&mut self) -> Problem<Option<(Record, Row)>> {
        while let Some(record) = self.records.next().transpose()? {
            if self.is_row(&record)?
                && let Some(row) = self.format.row(&record)?
            {
                return Ok(Some((record, row)));
            }
        }
        match self.format.syntax {
            Syntax::JsonList { .. } if self.brackets != "[]" => {
                Err(self.format.no_list("it ends before its `]`"))
            }
            _ => Ok(None),
        }
    }
}

impl<R: Read> Iterator for Rows<R> {
    type Item = Problem<(Record, Row)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
