//! What a skill is given as: whole texts, or prompts with their answers.

use std::path::Path;

use serde_json::Value;

use crate::prompts::read_texts;
use data::{
    Error, Result,
    names::normal,
    text_file::{
        read_text,
        rows::{Cells, Layout, Problem, filled_cell},
    },
};
use hub::MAX_TEXTS;

const MAX_BYTES: u64 = 64 << 20;
/// A file with any other ending has one text on each line.
const ENDINGS: [&str; 5] = ["jsonl", "ndjson", "json", "csv", "tsv"];
const LAYOUT: Layout<'_> =
    Layout { noun: "example", columns: &[&["prompt", "answer"], &["text"]], column_name: normal };

/// A text, of which all tokens are scored, or only those of the answer at its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextExample {
    pub text: String,
    /// The byte at which the answer begins.
    pub(super) answer_start: Option<usize>,
}

impl TextExample {
    /// A text that is scored as a whole.
    pub fn whole(text: impl Into<String>) -> Self {
        Self { text: text.into(), answer_start: None }
    }

    /// An answer that directly follows its prompt; no space is put between them.
    pub fn answered(prompt: &str, answer: &str) -> Self {
        Self { text: [prompt, answer].concat(), answer_start: Some(prompt.len()) }
    }

    /// Reads a `.jsonl` or `.csv` file with `prompt` and `answer`, or with `text`; or a file with one text on each line.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        if !path
            .extension()
            .is_some_and(|ending| ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
        {
            return Ok(read_texts(path)?.into_iter().map(Self::whole).collect());
        }
        parse(&read_text(path, MAX_BYTES)?).map_err(|problem| Error::file(path, problem))
    }

    /// Parses JSON Lines or CSV that is in memory. Messages call the text `source`.
    pub fn parse(source: &str, text: &str) -> Result<Vec<Self>> {
        parse(text).map_err(|problem| Error::Usage(format!("{source}: {problem}")))
    }
}

fn parse(text: &str) -> Problem<Vec<TextExample>> {
    let mut examples = Vec::new();
    LAYOUT.read(text, &mut |line, cells| {
        examples.push(example(&cells).map_err(|problem| format!("line {line} {problem}"))?);
        Ok(())
    })?;
    match (1..=MAX_TEXTS).contains(&examples.len()) {
        true => Ok(examples),
        false => Err(format!("must hold 1 to {MAX_TEXTS} examples")),
    }
}

fn example(cells: &Cells) -> Problem<TextExample> {
    let cell = |name: &str| match filled_cell(cells, name)? {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.clone())),
        Some(Value::Number(number)) => Ok(Some(number.to_string())),
        Some(other) => Err(format!("has {other} for `{name}`; give a text")),
    };
    match (cell("prompt")?, cell("answer")?, cell("text")?) {
        (Some(prompt), Some(answer), _) => Ok(TextExample::answered(&prompt, &answer)),
        (None, None, Some(text)) => Ok(TextExample::whole(text)),
        _ => {
            let filled = cells.iter().filter(|(_, value)| !value.is_null() && *value != "");
            let names = Vec::from_iter(filled.map(|(column, _)| format!("`{column}`")));
            Err(format!(
                "has {}; give both `prompt` and `answer`, or else only `text`",
                if names.is_empty() { "nothing".to_owned() } else { names.join(", ") }
            ))
        }
    }
}
