//! Rows of named cells, from JSON Lines or from CSV as people save it.

use serde_json::Value;

use crate::spreadsheet::SEPARATORS;

/// How far down a header may stand, below titles and empty rows.
const HEADER_SEARCH: usize = 50;

/// One row's cells by column.
pub type Cells = Vec<(String, Value)>;
/// The cause of a failure, and its remedy.
pub type Problem<T> = Result<T, String>;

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
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        match text.trim_start().starts_with(['{', '[']) {
            true => self.json_rows(&text, add),
            false => self.csv_rows(&text, add),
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

    fn csv_rows(&self, text: &str, add: &mut dyn FnMut(usize, Cells) -> Problem<()>) -> Problem<()> {
        let records = |separator| {
            let mut builder = csv::ReaderBuilder::new();
            builder
                .delimiter(separator)
                .has_headers(false)
                .flexible(true)
                .from_reader(text.as_bytes())
                .into_records()
        };
        let names = |record: &csv::StringRecord| Vec::from_iter(record.iter().map(self.column_name));
        let lacking = |record: &csv::StringRecord| {
            let names = names(record);
            let absent = |set: &&[&str]| {
                Vec::from_iter(
                    set.iter().map(|column| column.to_string()).filter(|column| !names.contains(column)),
                )
            };
            self.columns.iter().map(absent).min_by_key(Vec::len).unwrap_or_default()
        };
        let candidates = SEPARATORS.into_iter().flat_map(|separator| {
            let rows = records(separator).take(HEADER_SEARCH).map_while(|record| record.ok());
            rows.enumerate().map(move |(index, record)| (separator, index, record))
        });
        let (separator, index, typed) =
            candidates.min_by_key(|(.., record)| lacking(record).len()).unwrap_or_default();
        if !lacking(&typed).is_empty() {
            let sets = Vec::from_iter(self.columns.iter().map(|set| set.join(", ")));
            return Err(format!(
                "has no column {}; its header must name {}",
                lacking(&typed).join(", "),
                sets.join(", or else ")
            ));
        } else if typed.iter().filter(|name| name.trim() != *name).count() > usize::from(typed.len() > 2) {
            return Err("has spaces around the names in its header, so a space in a cell may be padding or may belong to \
                        the text; remove all padding, and keep only the spaces that the model is to see"
                .to_owned());
        }
        let header = names(&typed);
        for record in records(separator).skip(index + 1) {
            let record = record.map_err(|error| error.to_string())?;
            let Some(position) = record.position() else { continue };
            // The reader's position is that of any empty lines before the record.
            let line = position.line() as usize
                + text.as_bytes()[position.byte() as usize..]
                    .iter()
                    .take_while(|&&byte| byte == b'\n')
                    .count();
            if record.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
                let separator = char::from(separator);
                return Err(format!(
                    "line {line} has more cells than the header; put quotes around a text that holds {separator:?}"
                ));
            } else if names(&record) != header && record.iter().any(|cell| !cell.trim().is_empty()) {
                add(line, header.iter().cloned().zip(record.iter().map(Value::from)).collect())?;
            }
        }
        Ok(())
    }
}
