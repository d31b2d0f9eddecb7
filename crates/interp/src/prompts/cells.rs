//! The cells that files of pairs and of examples share: texts, conversations and spans.

use std::ops::Range;

use serde_json::Value;

use data::{
    names::normal,
    text_file::rows::{Cells, Problem, filled_cell},
};
use hub::Message;

pub(super) const MESSAGES_FORM: &str =
    r#"write a list such as [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]"#;

/// A column's name in one form. A span keeps its name's letter case.
pub(super) fn column_name(typed: &str) -> String {
    let after = |word: &str, text: &'_ str| {
        let (first, rest) = text.trim().split_once([' ', '_', ':', '-'])?;
        first.eq_ignore_ascii_case(word).then(|| rest.trim().to_owned())
    };
    let own = after("span", typed).map(|name| format!("span {name}"));
    let corrupted = || Some(format!("corrupted span {}", after("span", &after("corrupted", typed)?)?));
    own.or_else(corrupted).unwrap_or_else(|| normal(&typed.trim().replace(char::is_whitespace, "_")))
}

/// JSON's `"spans": {NAME: TEXT}` as a column for each span, and likewise `corrupted_spans`.
pub(super) fn with_span_columns(cells: Cells) -> Cells {
    let columns = |cell: (String, Value)| match cell {
        (name, Value::Object(spans)) if name == "spans" || name == "corrupted_spans" => {
            let kind = if name == "spans" { "span" } else { "corrupted span" };
            spans.into_iter().map(|(name, text)| (format!("{kind} {name}"), text)).collect()
        }
        cell => vec![cell],
    };
    cells.into_iter().flat_map(columns).collect()
}

/// A text or a number from the column `name`, as text.
pub(super) fn as_text(value: &Value, name: &str) -> Problem<String> {
    match value {
        Value::String(text) if !text.is_empty() => Ok(text.clone()),
        Value::Number(_) => Ok(value.to_string()),
        Value::Bool(flag) if name == "label" => Ok(flag.to_string()),
        _ => Err(format!("has {:.60} for `{name}`; give a text", value.to_string())),
    }
}

pub(super) fn text_in(cells: &Cells, name: &str) -> Problem<Option<String>> {
    filled_cell(cells, name)?.map(|value| as_text(value, name)).transpose()
}

/// The messages in a cell that holds a list of objects. In CSV, the cell has that list as JSON.
pub(super) fn messages_in(cell: &Value) -> Problem<Option<Vec<Message>>> {
    let has_roles =
        |text: &&str| text.trim_start().starts_with('[') && text.to_lowercase().contains("\"role\"");
    let parsed = cell.as_str().filter(has_roles).and_then(|text| serde_json::from_str::<Value>(text).ok());
    let list =
        parsed.as_ref().unwrap_or(cell).as_array().filter(|list| list.first().is_some_and(Value::is_object));
    list.map(|list| list.iter().zip(1..).map(|(value, number)| message(value, number)).collect()).transpose()
}

/// A `role` and its `content`, or as ShareGPT has them, `from` and `value`.
fn message(value: &Value, number: usize) -> Problem<Message> {
    let fields = value.as_object().into_iter().flatten();
    let cells = Cells::from_iter(fields.map(|(key, value)| (column_name(key), value.clone())));
    if filled_cell(&cells, "tool_calls")?
        .is_some_and(|calls| calls.as_array().is_none_or(|calls| !calls.is_empty()))
    {
        return Err(format!(
            "has `tool_calls` in message {number}, which are not read; write them into its `content`"
        ));
    }
    let field = |name, other| match text_in(&cells, name)? {
        Some(text) => Ok(text),
        None => text_in(&cells, other)?
            .ok_or_else(|| format!("has no `{name}` in message {number}; {MESSAGES_FORM}")),
    };
    let role = match field("role", "from")?.trim().to_lowercase().as_str() {
        "human" => "user".to_owned(),
        "gpt" => "assistant".to_owned(),
        role => role.to_owned(),
    };
    Ok(Message { role, content: field("content", "value")? })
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
