//! A file of examples: JSON Lines, a JSON list or CSV.

use std::{ops::Range, path::Path};

use serde_json::Value;

use super::{
    TextExample, read_texts,
    span_columns::{column_name, locate, with_span_columns},
};
use data::{
    Error, Result,
    text_file::{
        read_text,
        rows::{Cells, Layout, Problem, filled_cell},
    },
};
use hub::{MAX_TEXTS, Message};

const MAX_BYTES: u64 = 64 << 20;
const ENDINGS: [&str; 5] = ["jsonl", "ndjson", "json", "csv", "tsv"];

impl TextExample {
    pub const LAYOUT: Layout =
        Layout { noun: "example", columns: &[&["prompt", "answer"], &["text"], &["messages"]], column_name };

    /// Whether a file's ending says that it has rows with columns. Any other file has one text on each line.
    pub fn has_columns(path: &Path) -> bool {
        path.extension().is_some_and(|ending| ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
    }

    /// Reads a whole file of rows, or of plain lines.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        if !Self::has_columns(path) {
            return Ok(read_texts(path)?.into_iter().map(Self::whole).collect());
        }
        parse(&read_text(path, MAX_BYTES)?).map_err(|problem| Error::file(path, problem))
    }

    /// Parses JSON Lines or CSV that is in memory. Messages call the text `source`.
    pub fn parse(source: &str, text: &str) -> Result<Vec<Self>> {
        parse(text).map_err(|problem| Error::Usage(format!("{source}: {problem}")))
    }

    /// The example in a row with `prompt` and `answer`, `messages`, or `text` and perhaps `label`.
    pub fn of_row(line: usize, cells: Cells) -> Problem<Self> {
        example(&with_span_columns(cells)).map_err(|problem| format!("line {line} {problem}"))
    }

    /// A span is sought in the prompt first, since an answer often repeats the prompt's words.
    fn locate(&self, typed: &str) -> Problem<Range<usize>> {
        locate(typed, self.prompt_and_answer().0, "text").or_else(|_| locate(typed, &self.text, "text"))
    }
}

fn parse(text: &str) -> Problem<Vec<TextExample>> {
    let mut examples = Vec::new();
    TextExample::LAYOUT.read(text, &mut |line, cells| {
        examples.push(TextExample::of_row(line, cells)?);
        Ok(())
    })?;
    match (1..=MAX_TEXTS).contains(&examples.len()) {
        true => Ok(examples),
        false => Err(format!("must hold 1 to {MAX_TEXTS} examples")),
    }
}

fn text_in(cells: &Cells, name: &str) -> Problem<Option<String>> {
    match filled_cell(cells, name)? {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.clone())),
        Some(value @ Value::Number(_)) => Ok(Some(value.to_string())),
        Some(Value::Bool(flag)) if name == "label" => Ok(Some(flag.to_string())),
        Some(other) => Err(format!("has {other} for `{name}`; give a text")),
    }
}

fn example(cells: &Cells) -> Problem<TextExample> {
    let cell = |name: &str| text_in(cells, name);
    let mut example = match (cell("prompt")?, cell("answer")?, filled_cell(cells, "messages")?, cell("text")?)
    {
        (Some(prompt), Some(answer), ..) => TextExample::answered(&prompt, &answer),
        (.., Some(messages), _) => TextExample::chat(conversation(messages)?),
        (None, None, None, Some(text)) => match cell("label")?.as_deref().map(str::trim) {
            None | Some("") => TextExample::whole(text),
            Some(label) => TextExample::labelled(text, label),
        },
        _ => {
            let filled = cells.iter().filter(|(_, value)| !value.is_null() && *value != "");
            let names = Vec::from_iter(filled.map(|(column, _)| format!("`{column}`")));
            return Err(format!(
                "has {}; give both `prompt` and `answer`, or else only `text`, or `text` and `label`, or `messages`",
                if names.is_empty() { "nothing".to_owned() } else { names.join(", ") }
            ));
        }
    };
    for (column, value) in cells {
        let Some(name) = column.strip_prefix("span ") else { continue };
        let pieces = match value {
            Value::Array(pieces) => {
                pieces.iter().map(|piece| text_in(&vec![(column.clone(), piece.clone())], column)).collect()
            }
            _ => vec![cell(column)],
        };
        for typed in pieces.into_iter().filter_map(Problem::transpose) {
            let bytes = example.locate(&typed?)?;
            example.spans.push((name.to_owned(), bytes));
        }
    }
    Ok(example)
}

/// A list of messages. In CSV, the cell holds that list as JSON.
fn conversation(cell: &Value) -> Problem<Vec<Message>> {
    const FORM: &str = r#"write a list such as [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]"#;
    let parsed = cell.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let list = parsed
        .as_ref()
        .unwrap_or(cell)
        .as_array()
        .ok_or_else(|| format!("has no JSON list in `messages`; {FORM}"))?;
    let message = |(message, number): (&Value, usize)| {
        let fields = message.as_object().into_iter().flatten();
        let cells = Cells::from_iter(fields.map(|(key, value)| (column_name(key), value.clone())));
        if filled_cell(&cells, "tool_calls")?
            .is_some_and(|calls| calls.as_array().is_none_or(|calls| !calls.is_empty()))
        {
            return Err(format!(
                "has `tool_calls` in message {number}, which are not read; write them into its `content`"
            ));
        }
        let field = |name| {
            text_in(&cells, name)?.ok_or_else(|| format!("has no `{name}` in message {number}; {FORM}"))
        };
        Ok(Message { role: field("role")?.trim().to_lowercase(), content: field("content")? })
    };
    let messages = list.iter().zip(1..).map(message).collect::<Problem<Vec<_>>>()?;
    match messages.iter().skip(1).any(Message::is_assistant) {
        true => Ok(messages),
        false => Err(format!("has no reply with the role `assistant`, so nothing to predict; {FORM}")),
    }
}
