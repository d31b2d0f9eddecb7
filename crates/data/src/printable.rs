//! Users' text, made safe to print. A terminal would obey the control characters in a label or a file's name.

use std::fmt::{Display, Write};

/// Whether a character moves the cursor, starts an escape sequence or reorders the text around it.
fn is_terminal_control(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The escapes are JSON's, so that JSON stays valid.
fn escaped(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            _ if !is_terminal_control(letter) || kept.contains(&letter) => shown.push(letter),
            '\n' => shown.push_str("\\n"),
            '\r' => shown.push_str("\\r"),
            '\t' => shown.push_str("\\t"),
            _ => drop(write!(shown, "\\u{:04x}", u32::from(letter))),
        }
    }
    shown
}

/// Text on one line, with every control character spelled out.
pub fn line(text: impl Display) -> String {
    escaped(&text.to_string(), &[])
}

/// Text with every control character spelled out, except for line ends and tabs.
pub fn lines(text: impl Display) -> String {
    escaped(&text.to_string(), &['\n', '\t'])
}

/// An error's message. It is one line, unless it has indented lines of code or of a list.
pub fn message(text: &str) -> String {
    if text.contains("\n  ") { lines(text.replace("\r\n", "\n")) } else { line(text) }
}
