//! Cutting a stream of any size into records, each with its place in the stream.

use std::io::{BufReader, Bytes, Read};

use crate::spreadsheet::Problem;

const MAX_RECORD_BYTES: usize = 64 << 20;
/// A line of plain text is cut at its first space after this many bytes, so that no line has to fit in memory.
const PASSAGE_BYTES: usize = 16 << 10;

/// Where a record ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// At the end of a line.
    Line,
    /// At the end of a line, or within a very long one.
    Passage,
    /// At the end of a line outside quotes.
    Csv { separator: u8 },
    /// Where an outermost JSON object or string closes. What stands between those forms records too, line by line.
    Json,
}

/// A record's text, without its line end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The line on which it begins, from 1.
    pub line: usize,
    /// The offset of its first byte.
    pub start: u64,
    pub text: String,
}

/// The records that are not empty. A line ends in `\n`, `\r\n` or `\r`.
pub struct Records<R: Read> {
    bytes: std::iter::Peekable<Bytes<BufReader<R>>>,
    boundary: Boundary,
    line: usize,
    offset: u64,
    follows_carriage_return: bool,
}

/// What has been opened within a record.
#[derive(Default)]
struct Nesting {
    in_quotes: bool,
    /// In CSV, a quote within a cell is an ordinary letter.
    in_cell: bool,
    is_escaped: bool,
    has_quoted_tab: bool,
    braces: usize,
}

impl Nesting {
    fn step(&mut self, byte: u8, boundary: Boundary) {
        match (boundary, byte) {
            (Boundary::Csv { .. }, b'"') if !self.in_cell => self.in_quotes = !self.in_quotes,
            (Boundary::Csv { separator }, _) if !self.in_quotes => self.in_cell = byte != separator,
            (Boundary::Csv { separator: b'\t' }, b'\t') => self.has_quoted_tab = true,
            (Boundary::Json, _) if self.is_escaped => self.is_escaped = false,
            (Boundary::Json, b'\\') => self.is_escaped = self.in_quotes,
            (Boundary::Json, b'"') => self.in_quotes = !self.in_quotes,
            (Boundary::Json, b'{') if !self.in_quotes => self.braces += 1,
            (Boundary::Json, b'}') if !self.in_quotes => self.braces = self.braces.saturating_sub(1),
            _ => {}
        }
    }
}

pub(super) fn not_utf8(line: usize) -> String {
    format!("is not UTF-8 text on line {line}; save it as UTF-8")
}

impl<R: Read> Records<R> {
    pub fn new(reader: R, boundary: Boundary) -> Self {
        let bytes = BufReader::new(reader).bytes().peekable();
        Self { bytes, boundary, line: 1, offset: 0, follows_carriage_return: false }
    }

    fn advance(&mut self) {
        if let Some(Ok(byte)) = self.bytes.next() {
            self.offset += 1;
            self.line += usize::from(byte == b'\r' || byte == b'\n' && !self.follows_carriage_return);
            self.follows_carriage_return = byte == b'\r';
        }
    }

    /// Leaves out some bytes, which still count towards lines and offsets.
    pub(super) fn pass_over(&mut self, bytes: usize) {
        (0..bytes).for_each(|_| self.advance());
    }

    /// Whether the record that has these bytes so far ends before the next one.
    fn ends_before(&self, next: u8, record: &[u8], nesting: &Nesting) -> bool {
        let begins_letter = next & 0xc0 != 0x80;
        match self.boundary {
            Boundary::Passage if next == b' ' => record.len() >= PASSAGE_BYTES,
            Boundary::Passage => begins_letter && record.len() >= 4 * PASSAGE_BYTES,
            Boundary::Json if nesting.braces == 0 && !nesting.in_quotes => {
                record.first().is_some_and(|first| b"{\"".contains(first) || b"{\"".contains(&next))
            }
            _ => false,
        }
    }

    fn read(&mut self) -> Problem<Option<Record>> {
        let (mut record, mut nesting) = (Vec::new(), Nesting::default());
        let (mut line, mut start) = (self.line, self.offset);
        while let Some(next) = self.bytes.peek() {
            let byte = *next.as_ref().map_err(|error| format!("cannot be read: {error}"))?;
            if self.ends_before(byte, &record, &nesting) {
                break;
            }
            self.advance();
            let ends_line = matches!(byte, b'\n' | b'\r') && !nesting.in_quotes && nesting.braces == 0;
            if !ends_line {
                nesting.step(byte, self.boundary);
                record.push(byte);
            } else if !record.is_empty() {
                break;
            }
            // Files that were joined have a byte order mark on later lines too.
            if ends_line || record == "\u{feff}".as_bytes() {
                (line, start, nesting) = (self.line, self.offset, Nesting::default());
                record.clear();
            }
            if record.len() > MAX_RECORD_BYTES {
                return Err(format!(
                    "line {line} begins a row of more than {} MB; close its quotes, or split it",
                    MAX_RECORD_BYTES >> 20
                ));
            }
        }
        if nesting.in_quotes && self.boundary != Boundary::Json {
            return Err(format!(
                "line {line} opens a quote that is never closed; close it, and write a quote within quotes twice"
            ));
        }
        // Tab-separated files are often written without quoting, so a text's own quote can swallow whole rows.
        if nesting.has_quoted_tab && record.iter().any(|byte| matches!(byte, b'\n' | b'\r')) {
            return Err(format!(
                "line {line} opens a quote that takes in tabs and later lines; put that cell in quotes and write its own \
                 quotes twice, or use JSON Lines"
            ));
        }
        let text = String::from_utf8(record).map_err(|_| not_utf8(line))?;
        Ok((!text.is_empty()).then_some(Record { line, start, text }))
    }
}

impl<R: Read> Iterator for Records<R> {
    type Item = Problem<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

#[test]
fn a_stray_quote_among_tabs_swallows_no_rows() {
    let read = |text: &str| Records::new(text.as_bytes(), Boundary::Csv { separator: b'\t' }).next().unwrap();
    assert!(
        read("\"Great film\tgood\nDull\tbad\nA 90\"\tbad\n").unwrap_err().starts_with("line 1 opens a quote")
    );
    assert_eq!(read("\"two\nlines\"\tgood\n").unwrap().text, "\"two\nlines\"\tgood");
}

#[test]
fn records_know_their_lines_and_offsets() {
    let cases = [
        ("\u{feff}a\r\n\r\nb\rc\n", Boundary::Line, vec![(1, "a"), (3, "b"), (4, "c")]),
        (
            "a;\"b\"\"\r\nc\"\n5\";d\ne",
            Boundary::Csv { separator: b';' },
            vec![(1, "a;\"b\"\"\r\nc\""), (3, "5\";d"), (4, "e")],
        ),
        (
            "[{\"a\":\n{\"}\\\"\": 1}},{}\n]",
            Boundary::Json,
            vec![(1, "["), (1, "{\"a\":\n{\"}\\\"\": 1}}"), (2, ","), (2, "{}"), (3, "]")],
        ),
    ];
    for (text, boundary, expected) in cases {
        let records = Vec::from_iter(Records::new(text.as_bytes(), boundary).map(Result::unwrap));
        assert_eq!(Vec::from_iter(records.iter().map(|record| (record.line, &record.text[..]))), expected);
        assert!(records.iter().all(|record| text[record.start as usize..].starts_with(&record.text)));
    }
}
