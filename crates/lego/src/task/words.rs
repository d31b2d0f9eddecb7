//! Cutting a typed chain into clauses and words. A name in double quotes may hold any character.

use data::{Result, error::usage};

const OPERATORS: &str = "*∘∗·○◦";
const SEPARATORS: &str = ",;\n\r";
const QUOTES: &str = "\"“”";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Word {
    Name(String),
    Equals,
    Times,
}

fn is_gap(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

fn ends_name(c: char) -> bool {
    is_gap(c) || c == '=' || [OPERATORS, SEPARATORS, QUOTES].iter().any(|marks| marks.contains(c))
}

/// Whether a bare word is the frame of the token form, or a sentence's full stop.
fn is_filler(word: &str) -> bool {
    ["", "[cls]", "[sep]"].iter().any(|filler| word.eq_ignore_ascii_case(filler))
}

/// A name as it has to be typed.
pub(super) fn quoted(name: &str) -> String {
    if !name.contains(ends_name) && !name.ends_with('.') && !is_filler(name) {
        return name.to_owned();
    }
    let doubled = |c: char| std::iter::repeat_n(c, 1 + usize::from(QUOTES.contains(c)));
    format!("\"{}\"", name.chars().flat_map(doubled).collect::<String>())
}

/// Splits off at most `most` clauses, and returns the text and the words of each.
pub(super) fn clauses(text: &str, most: usize) -> Result<Vec<(&str, Vec<Word>)>> {
    let (mut clauses, mut words, mut start) = (Vec::new(), Vec::new(), 0);
    let mut characters = text.char_indices().chain([(text.len(), '\n')]).peekable();
    while let Some((at, c)) = characters.next().filter(|_| clauses.len() < most) {
        if SEPARATORS.contains(c) {
            if !words.is_empty() {
                clauses.push((text[start..at].trim_matches(is_gap), std::mem::take(&mut words)));
            }
            start = at + 1;
        } else if QUOTES.contains(c) {
            let mut name = String::new();
            loop {
                let (_, c) = characters.next().ok_or_else(|| usage!("a quotation mark is never closed"))?;
                if QUOTES.contains(c) && characters.next_if(|next| next.1 == c).is_none() {
                    break;
                }
                name.push(c);
            }
            words.push(Word::Name(name));
        } else if c == '=' {
            words.push(Word::Equals);
        } else if OPERATORS.contains(c) {
            words.push(Word::Times);
        } else if !is_gap(c) {
            while characters.next_if(|next| !ends_name(next.1)).is_some() {}
            let name = text[at..characters.peek().map_or(text.len(), |next| next.0)].trim_end_matches('.');
            words.extend((!is_filler(name)).then(|| Word::Name(name.to_owned())));
        }
    }
    Ok(clauses)
}
