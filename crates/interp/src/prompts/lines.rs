//! Reading a file of texts.

use std::path::Path;

use data::{Error, Result, text_file::read_text};
use hub::MAX_TEXTS;

const MAX_FILE_BYTES: u64 = 16 << 20;
/// The lines of a file that are not empty, without the space around them.
pub fn read_texts(path: &Path) -> Result<Vec<String>> {
    let text = read_text(path, MAX_FILE_BYTES)?;
    let lines = text
        .split(['\n', '\r'])
        .map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
    match Vec::from_iter(lines.filter(|line| !line.is_empty()).take(MAX_TEXTS + 1).map(String::from)) {
        texts if (1..=MAX_TEXTS).contains(&texts.len()) => Ok(texts),
        _ => Err(Error::file(path, format!("must hold 1 to {MAX_TEXTS} inputs, one on each line"))),
    }
}
