//! The rows of a file of examples or texts: JSON Lines, JSON, CSV or plain lines.

use std::{io::Read, ops::Range, path::Path};

use serde_json::Value;

use super::{
    ExampleKind, TextExample,
    cells::{MESSAGES_FORM, as_text, column_name, locate, messages_in, text_in, with_span_columns},
};
use data::text_file::{
    columns::{Columns, advice},
    records::Boundary,
    rows::{Layout, Problem, Row, Rows, filled_cell},
};
use hub::Message;

const ENDINGS: [&str; 5] = ["jsonl", "ndjson", "json", "csv", "tsv"];
const KINDS: &str =
    "give both `prompt` and `answer`, or else only `text`, or `text` and `label`, or `messages`";

impl TextExample {
    pub const LAYOUT: Layout = Layout {
        noun: "example",
        columns: &[&["text"], &["messages"], &["prompt", "answer"], &["prompt"]],
        optional: &["label", "group", "span NAME"],
        other_names: &[
            ("answer", &["completion"]),
            ("text", &["sentence"]),
            ("messages", &["conversation", "conversations"]),
        ],
        column_name,
    };

    /// Starts to read the file at `path` from `reader`. Unless the name's ending or the first row says that it has
    /// columns, it is plain text, which is cut at the boundary `plain`.
    pub fn rows<R: Read>(path: &Path, reader: R, columns: &Columns, plain: Boundary) -> Problem<Rows<R>> {
        let has_columns = path
            .extension()
            .is_some_and(|ending| ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)));
        Self::LAYOUT.rows(reader, columns, (!has_columns).then_some(plain))
    }

    /// The example in a row. It may be an empty text, a prompt without an answer, or a conversation without a reply.
    pub fn of_row(line: usize, mut row: Row) -> Problem<Self> {
        row.cells = with_span_columns(row.cells);
        example(&row).map_err(|problem| format!("line {line} {problem}"))
    }

    /// Refuses an example that says nothing of what is to be predicted. Messages call it `name`.
    pub fn require_target(&self, name: &str) -> Problem<()> {
        match &self.kind {
            _ if self.text.is_empty() => Err(format!("{name} has nothing; {KINDS}")),
            ExampleKind::Answer { start } if *start == self.text.len() => {
                Err(format!("{name} has `prompt`; {KINDS}"))
            }
            ExampleKind::Chat(messages) if !messages.iter().skip(1).any(Message::is_assistant) => {
                Err(format!(
                    "{name} has no reply with the role `assistant`, so nothing to predict; {MESSAGES_FORM}"
                ))
            }
            _ => Ok(()),
        }
    }

    /// A span is sought in the prompt first, since an answer often repeats the prompt's words.
    fn locate(&self, typed: &str) -> Problem<Range<usize>> {
        locate(typed, self.prompt_and_answer().0, "text").or_else(|_| locate(typed, &self.text, "text"))
    }
}

fn example(row: &Row) -> Problem<TextExample> {
    let mut example = without_spans(row)?;
    // Most commands ignore this column, so it may hold anything.
    let group = row.cells.iter().find(|(column, value)| column == "group" && !value.is_null());
    let group = group
        .map(|(_, value)| value.as_str().map_or_else(|| value.to_string(), |name| name.trim().to_owned()));
    example.group = group.filter(|name| !name.is_empty());
    for (column, _) in &row.cells {
        let Some(name) = column.strip_prefix("span ") else { continue };
        let pieces = match filled_cell(&row.cells, column)? {
            Some(Value::Array(pieces)) => &pieces[..],
            piece => piece.map_or(&[][..], std::slice::from_ref),
        };
        for piece in pieces.iter().filter(|piece| !piece.is_null() && *piece != "") {
            let bytes = example.locate(&as_text(piece, column)?)?;
            example.spans.push((name.to_owned(), bytes));
        }
    }
    Ok(example)
}

fn without_spans(row: &Row) -> Problem<TextExample> {
    let cells = &row.cells;
    let is_own = |column: &str| row.source(column) == column && row.keys.iter().any(|key| key == column);
    // Beside `text` or `prompt`, a column that only has another name for a kind of row is no part of the example.
    let cell =
        |column: &str, rivals: &[&str]| match !is_own(column) && rivals.iter().any(|rival| is_own(rival)) {
            true => Ok(None),
            false => filled_cell(cells, column),
        };
    let prompt = filled_cell(cells, "prompt")?;
    let answer = cell("answer", if prompt.is_some() { &[] } else { &["text"] })?;
    let turns = prompt.map(messages_in).transpose()?.flatten();
    Ok(match (prompt, answer, cell("messages", &["text"])?, cell("text", &["prompt"])?) {
        (Some(prompt), Some(answer), ..) if turns.is_none() => {
            TextExample::answered(&as_text(prompt, "prompt")?, &as_text(answer, "answer")?)
        }
        (.., Some(messages), _) => TextExample::chat(
            messages_in(messages)?
                .ok_or_else(|| format!("has no JSON list in `messages`; {MESSAGES_FORM}"))?,
        ),
        (Some(prompt), answer, None, None) => match turns {
            None => TextExample::answered(&as_text(prompt, "prompt")?, ""),
            Some(turns) => TextExample::chat([turns, answer.map_or(Ok(Vec::new()), reply)?].concat()),
        },
        (None, None, None, Some(text)) => match text_in(cells, "label")?.as_deref().map(str::trim) {
            None | Some("") => TextExample::whole(as_text(text, "text")?),
            Some(label) => TextExample::labelled(as_text(text, "text")?, label),
        },
        (None, None, None, None) => {
            let is_kind = |name: &String| TextExample::LAYOUT.columns.concat().contains(&name.as_str());
            if !cells.iter().any(|(name, _)| is_kind(name)) {
                return Err(format!("has no `text`, `prompt` or `messages`. {}", advice("text", &row.keys)));
            }
            TextExample::whole("")
        }
        _ => {
            let filled = cells.iter().filter(|(_, value)| !value.is_null() && *value != "");
            return Err(format!(
                "has {}; {KINDS}",
                Vec::from_iter(filled.map(|(name, _)| format!("`{name}`"))).join(", ")
            ));
        }
    })
}

/// The answer to a prompt that is a conversation: further messages, or the assistant's words.
fn reply(answer: &Value) -> Problem<Vec<Message>> {
    match messages_in(answer)? {
        Some(messages) => Ok(messages),
        None => Ok(vec![Message::new("assistant", &as_text(answer, "answer")?)]),
    }
}
