//! The columns in which a file of pairs or of examples names spans.

use std::ops::Range;

use serde_json::Value;

use data::{
    names::normal,
    text_file::rows::{Cells, Problem},
};

/// A span keeps its name's letter case.
pub(super) fn column_name(typed: &str) -> String {
    let typed = typed.trim();
    match typed.split_once([' ', '_', ':', '-']).filter(|(word, _)| word.eq_ignore_ascii_case("span")) {
        Some((_, name)) => format!("span {}", name.trim()),
        None => normal(&typed.replace(char::is_whitespace, "_")),
    }
}

/// JSON's `"spans": {NAME: TEXT}` as a column for each span.
pub(super) fn with_span_columns(cells: Cells) -> Cells {
    let columns = |cell| match cell {
        (name, Value::Object(spans)) if name == "spans" => {
            spans.into_iter().map(|(name, text)| (format!("span {name}"), text)).collect()
        }
        cell => vec![cell],
    };
    cells.into_iter().flat_map(columns).collect()
}

/// Where `TEXT`, or the K-th of several for `TEXT#K`, stands in a prompt. Whole words come before parts of words.
/// Messages call the prompt `noun`.
pub(super) fn locate(typed: &str, prompt: &str, noun: &str) -> Problem<Range<usize>> {
    let numbered =
        typed.rsplit_once('#').and_then(|(text, number)| Some((text, number.parse::<usize>().ok()?)));
    let (text, number) = match numbered.filter(|_| !prompt.contains(typed)) {
        Some((text, number)) => (text, Some(number)),
        None => (typed, None),
    };
    let all = Vec::from_iter(prompt.match_indices(text).map(|(start, _)| start..start + text.len()));
    let splits_word = |at: usize| {
        prompt[..at].ends_with(char::is_alphanumeric) && prompt[at..].starts_with(char::is_alphanumeric)
    };
    let whole = Vec::from_iter(
        all.iter().filter(|range| !splits_word(range.start) && !splits_word(range.end)).cloned(),
    );
    let found = if whole.is_empty() { all } else { whole };
    match number {
        None if found.len() > 1 => Err(format!(
            "has the span `{text}` {} times in its {noun}; say which, as in `{text}#2`",
            found.len()
        )),
        _ => (found.get(number.unwrap_or(1).wrapping_sub(1)).filter(|range| !range.is_empty()).cloned())
            .ok_or_else(|| format!("has the span `{typed}`, which is not in its {noun}; copy it from there")),
    }
}
