//! TOML as users write it.

use std::path::Path;

use toml::{Table, Value};

use crate::{Result, error::usage, text_file::read_text};

/// Room for the largest Cayley table.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Every value of a nested table under its dotted key.
pub fn dotted(table: Table) -> Vec<(String, Value)> {
    let flatten = |(key, value): (String, Value)| match value {
        Value::Table(inner) => {
            dotted(inner).into_iter().map(|(name, value)| (format!("{key}.{name}"), value)).collect()
        }
        _ => vec![(key, value)],
    };
    table.into_iter().flat_map(flatten).collect()
}

pub fn parse_toml(path: &Path) -> Result<Table> {
    let text = read_text(path, MAX_FILE_BYTES)?;
    text.parse().map_err(|error: toml::de::Error| {
        let problem = error.span().and_then(|span| invisible_character(&text, span.start));
        usage!("{}: {}", path.display(), problem.unwrap_or_else(|| error.to_string()))
    })
}

/// Names a character that looks like a space or like nothing, on the line of an error. Text that is copied
/// from a web page has them, and the parser's own message would be about something else.
fn invisible_character(text: &str, error_at: usize) -> Option<String> {
    let index = text.get(..error_at)?.matches('\n').count();
    let before_comment = text.lines().nth(index)?.split('#').next()?;
    before_comment.chars().find_map(|character| {
        let name = match character {
            '\u{a0}' | '\u{202f}' => "a no-break space",
            '\u{200b}' | '\u{feff}' => "a zero-width space",
            _ if character.is_whitespace() && !character.is_ascii() => "an unusual space",
            _ => return None,
        };
        Some(format!(
            "line {} has {name} (U+{:04X}), which TOML does not allow there; type an ordinary space instead",
            index + 1,
            u32::from(character)
        ))
    })
}

/// A value as it is typed after `key=`. People write `.5`, `True` and bare words, which TOML does not.
pub fn typed_value(text: &str) -> Value {
    let text = text.trim();
    let value = text.parse().or_else(|_| text.to_lowercase().parse());
    value.or_else(|_| text.parse::<f64>().map(Value::from)).unwrap_or_else(|_| Value::from(text))
}

/// For a setting that is no text: `"3"` becomes 3 and `"true"` true, in a list too.
pub fn unquoted(value: Value) -> Value {
    match value {
        Value::String(text) => typed_value(&text),
        Value::Array(list) => Value::Array(list.into_iter().map(unquoted).collect()),
        other => other,
    }
}
