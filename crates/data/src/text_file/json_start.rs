//! Where the rows of a JSON file begin.

use serde_json::{Deserializer, Map, Value};

use super::columns::Naming;

/// How many lists of objects are tried as the rows, within the object that holds them.
const TRIED: usize = 64;

/// What a file is that begins with `{`.
pub(super) enum ObjectFile {
    /// Each line is a row.
    Lines,
    /// Each object is a row, and may take several lines.
    Objects,
    /// One object holds the rows, in the list that begins at this byte.
    Holder(usize),
}

/// The object with which a text begins, and the byte after it.
fn first_object(text: &str) -> Option<(Map<String, Value>, usize)> {
    let mut objects = Deserializer::from_str(text).into_iter();
    Some((objects.next()?.ok()?, objects.byte_offset()))
}

/// How many required columns the object at the start of a text lacks.
pub(super) fn lacking(naming: &Naming, text: &str) -> Option<usize> {
    let names = Vec::from_iter(first_object(text)?.0.keys().map(|key| (naming.layout.column_name)(key)));
    Some(naming.missing(&names).len())
}

/// The bytes at which a list of objects begins.
fn lists(text: &str) -> impl Iterator<Item = usize> {
    let (mut in_quotes, mut is_escaped) = (false, false);
    text.bytes().enumerate().filter_map(move |(at, byte)| {
        in_quotes ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        (byte == b'[' && !in_quotes && text[at + 1..].trim_start().starts_with('{')).then_some(at)
    })
}

impl ObjectFile {
    /// `head` is the start of the file, and `object` the byte of its first `{`.
    pub fn of(naming: &Naming, head: &str, object: usize) -> Self {
        let text = &head[object..];
        let may_hold_rows = match first_object(text) {
            Some((_, end)) => {
                lacking(naming, text) != Some(0) && !text[end..].trim_start().starts_with(['{', ','])
            }
            // An object that is larger than the head has no fault so far.
            None => serde_json::from_str::<serde::de::IgnoredAny>(text).is_err_and(|error| error.is_eof()),
        };
        let tried = lists(text).take(if may_hold_rows { TRIED } else { 0 });
        let ranked = tried.filter_map(|at| Some((lacking(naming, &text[at + 1..])?, at)));
        let spans_lines = || match first_object(text) {
            Some((_, end)) => text[..end].contains(['\n', '\r']),
            None => text[1..].trim_start_matches([' ', '\t']).starts_with(['\n', '\r']),
        };
        match ranked.min() {
            Some((_, at)) => Self::Holder(object + at),
            None if spans_lines() => Self::Objects,
            None => Self::Lines,
        }
    }
}
