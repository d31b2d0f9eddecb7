//! CSV as people and spreadsheets save it. This is the one place that works out a file's line ends, separator and header.

use std::borrow::Cow;

use csv::{StringRecord, Trim};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How many rows down a header may stand, below titles and empty rows.
const HEADER_SEARCH: usize = 50;

/// The error says what is wrong with a file's contents, and how to mend it.
pub type Problem<T> = Result<T, String>;

/// The contents of a CSV file whose separator is not known yet.
pub struct Sheet {
    /// Has no byte order mark, and only `\n` for line ends.
    pub(crate) text: String,
    trim: Trim,
}

impl Sheet {
    /// A sheet of numbers or names, in which the space around a cell is padding.
    pub fn trimmed(text: &str) -> Self {
        Self { trim: Trim::All, ..Self::verbatim(text) }
    }

    /// A sheet of texts for a model, in which every space counts.
    pub fn verbatim(text: &str) -> Self {
        let mut text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        // A table that is copied from a chat or a README has a Markdown fence around it. Its lines keep their numbers.
        if let Some(inside) = text.trim_end().strip_prefix("```").and_then(|rest| rest.strip_suffix("\n```"))
        {
            text = inside.trim_start_matches(|letter| letter != '\n').to_owned();
        }
        Self { text, trim: Trim::None }
    }

    fn records(&self, separator: u8) -> impl Iterator<Item = StringRecord> {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true).trim(self.trim);
        // With rows of any length, and UTF-8 in memory, no record can fail.
        builder.from_reader(self.text.as_bytes()).into_records().flatten()
    }

    fn line_of(&self, record: &StringRecord) -> usize {
        record.position().map_or(0, |position| {
            // The reader's position is at the first of any empty lines before the record.
            let rest = &self.text.as_bytes()[position.byte() as usize..];
            position.line() as usize + rest.iter().take_while(|&&byte| byte == b'\n').count()
        })
    }

    /// The sheet as each of the usual separators cuts it, for a file without named columns.
    pub fn grids(&self, clean: fn(&str) -> String) -> impl Iterator<Item = Vec<Vec<String>>> {
        SEPARATORS.into_iter().map(move |separator| self.grid(separator, clean))
    }

    /// The cleaned cells, without empty rows or the empty cells that end a row. Several spaces are one separator.
    pub fn grid(&self, separator: u8, clean: fn(&str) -> String) -> Vec<Vec<String>> {
        let row = |record: StringRecord| {
            let cells = record.iter().filter(|cell| separator != b' ' || !cell.is_empty());
            let mut cells = Vec::from_iter(cells.map(clean));
            cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
            Some(cells)
        };
        self.records(separator).filter_map(row).collect()
    }

    /// Finds the separator and the row that come closest to naming all the columns of one of the `required` sets.
    /// `column_name` gives every spelling of a name one form.
    pub fn header<'a>(
        &'a self,
        required: &'a [&'a [&'a str]],
        column_name: fn(&str) -> String,
    ) -> Header<'a> {
        self.closest_header(required, column_name, |header| header.missing().len())
    }

    /// [`Self::header`], where `lacking` counts the required columns that a row does not name.
    pub(crate) fn closest_header<'a>(
        &'a self,
        required: &'a [&'a [&'a str]],
        column_name: fn(&str) -> String,
        lacking: impl Fn(&Header<'_>) -> usize,
    ) -> Header<'a> {
        let header = |separator, index, typed: StringRecord| {
            let names = typed.iter().map(column_name).collect();
            Header { sheet: self, required, column_name, separator, index, typed, names }
        };
        let candidates = SEPARATORS.into_iter().flat_map(|separator| {
            let rows = self.records(separator).take(HEADER_SEARCH).enumerate();
            rows.map(move |(index, row)| header(separator, index, row))
        });
        // Where no row will do, a message lists the names of the first one that is no title.
        let is_title = |header: &Header<'_>| header.names.iter().filter(|name| !name.is_empty()).count() < 2;
        let best = candidates.min_by_key(|header| match lacking(header) {
            0 => (0, false, header.index),
            count => (count, is_title(header), header.index),
        });
        best.unwrap_or_else(|| header(b',', 0, StringRecord::new()))
    }
}

/// The row of a [`Sheet`] that names its columns.
pub struct Header<'a> {
    sheet: &'a Sheet,
    required: &'a [&'a [&'a str]],
    column_name: fn(&str) -> String,
    separator: u8,
    /// How many rows that are not empty stand above the header.
    pub(crate) index: usize,
    /// The names as the file spells them.
    pub typed: StringRecord,
    pub names: Vec<String>,
}

impl Header<'_> {
    /// The required columns that the header lacks, from the set that it comes closest to naming.
    pub fn missing(&self) -> Vec<&str> {
        let is_missing = |column: &&str| !self.names.iter().any(|name| name == column);
        let of_each_set =
            self.required.iter().map(|set| Vec::from_iter(set.iter().copied().filter(is_missing)));
        of_each_set.min_by_key(Vec::len).unwrap_or_default()
    }

    /// Whether the names are padded with spaces, and the cells below may be too. They are not if some name has padding
    /// that none of the first cells in its column has.
    pub(crate) fn may_have_padded_cells(&self) -> bool {
        let padding =
            |text: &str| [text.starts_with(char::is_whitespace), text.ends_with(char::is_whitespace)];
        let padded = Vec::from_iter(
            self.typed.iter().map(padding).enumerate().filter(|(_, sides)| sides.contains(&true)),
        );
        let is_echoed = |&(column, sides): &(usize, [bool; 2])| {
            let rows = self.sheet.records(self.separator).skip(self.index + 1);
            let echoes = |cell: &str| (0..2).any(|side| sides[side] && padding(cell)[side]);
            let cells = rows.filter_map(|row| row.get(column).filter(|cell| !cell.is_empty()).map(echoes));
            cells.take(HEADER_SEARCH).max().unwrap_or(true)
        };
        // A stray space beside one of many names says nothing of the cells.
        padded.len() > usize::from(self.names.len() > 2) && padded.iter().all(is_echoed)
    }

    pub(crate) fn row(&self) -> HeaderRow {
        HeaderRow { separator: self.separator, names: self.names.clone(), column_name: self.column_name }
    }

    /// The rows below the header, each with its line number. Empty rows and repeats of the header are left out.
    pub fn rows(&self) -> Problem<impl Iterator<Item = Problem<(usize, StringRecord)>>> {
        if !self.missing().is_empty() {
            let sets = Vec::from_iter(self.required.iter().map(|set| set.join(", "))).join(", or else ");
            return Err(format!("has no column {}; its header must name {sets}", self.missing().join(", ")));
        }
        let columns = self.row();
        let numbered = move |record: StringRecord| {
            let line = self.sheet.line_of(&record);
            columns.has_data(line, &record).map(|has_data| has_data.then_some((line, record))).transpose()
        };
        Ok(self.sheet.records(self.separator).skip(self.index + 1).filter_map(numbered))
    }
}

/// What a [`Header`] says of the rows below it.
#[derive(Clone, Debug)]
pub(crate) struct HeaderRow {
    pub separator: u8,
    pub names: Vec<String>,
    column_name: fn(&str) -> String,
}

impl HeaderRow {
    /// The cells of one row's text, with every space, unless the row is empty or repeats the header.
    pub fn cells(&self, line: usize, row: &str) -> Problem<Option<Vec<String>>> {
        let (mut record, mut rest) = (StringRecord::new(), Some(row));
        while let Some(text) = rest {
            let (cell, after) = first_cell(text, char::from(self.separator)).ok_or_else(|| {
                format!(
                    "line {line} has the cell {}…, whose quotes may belong to the text or not; put quotes around the \
                     whole cell, and write each of its own quotes twice",
                    String::from_iter(text.chars().take(30))
                )
            })?;
            record.push_field(&cell);
            rest = after;
        }
        Ok(self.has_data(line, &record)?.then(|| record.iter().map(String::from).collect()))
    }

    fn has_data(&self, line: usize, record: &StringRecord) -> Problem<bool> {
        let repeats_header = record.iter().map(self.column_name).eq(self.names.iter().map(String::as_str));
        if repeats_header || record.iter().all(|cell| cell.trim().is_empty()) {
            return Ok(false);
        }
        if record.iter().skip(self.names.len()).any(|cell| !cell.is_empty()) {
            return Err(format!(
                "line {line} has more cells than the header; put quotes around a text or a number that holds {:?}",
                char::from(self.separator)
            ));
        }
        Ok(true)
    }
}

/// A row's first cell, and the text after its separator. A cell that only begins with quoted words, as
/// `"Hi" said Kate` does, keeps its quotes. `None` if the quotes can be read in two ways.
fn first_cell(row: &str, separator: char) -> Option<(Cow<'_, str>, Option<&str>)> {
    let mut in_quotes = false;
    let is_past_quotes = |letter: char| {
        in_quotes ^= letter == '"';
        !in_quotes && letter != '"'
    };
    let (quoted, unquoted) = row.split_at(row.find(is_past_quotes).unwrap_or(row.len()));
    let (tail, rest) =
        unquoted.split_once(separator).map_or((unquoted, None), |(tail, rest)| (tail, Some(rest)));
    if let Some(inside) = quoted.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        if tail.is_empty() {
            return Some((
                inside.replace("\"\"", "\"").replace("\r\n", "\n").replace('\r', "\n").into(),
                rest,
            ));
        }
        let has_open_quote = tail.matches('"').count() % 2 == 1;
        if tail.trim().is_empty()
            || tail.ends_with('"')
            || has_open_quote
            || inside.contains(['"', '\n', '\r'])
        {
            return None;
        }
    }
    Some((row[..quoted.len() + tail.len()].into(), rest))
}

/// Whether a spreadsheet would run a cell as a formula, or it looks like one that was guarded.
fn needs_guard(cell: &str) -> bool {
    cell.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
        && cell.parse::<f64>().is_err()
}

/// A cell that a spreadsheet shows as text.
pub(crate) fn guarded(cell: &str) -> String {
    if needs_guard(cell) { format!("'{cell}") } else { cell.to_owned() }
}

/// The inverse of [`guarded`].
pub fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|_| needs_guard(cell)).unwrap_or(cell)
}

/// `0,95`, `95%` and `0.950` all become `0.95`; other text is put in lower case.
pub(crate) fn one_spelling(cell: &str, is_fraction: bool) -> String {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '"');
    let (digits, exponent) = cell.strip_suffix('%').map_or((cell, ""), |digits| (digits.trim_end(), "e-2"));
    // In a count, `1,000` may be one or a thousand, so it is left to be refused as no number.
    let ambiguous = !is_fraction && digits.split_once(',').is_some_and(|(_, rest)| rest.len() == 3);
    match format!("{}{exponent}", digits.replace(',', ".")).parse::<f64>() {
        Ok(number) if !ambiguous => number.to_string(),
        _ => cell.to_lowercase(),
    }
}
