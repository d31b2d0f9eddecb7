//! A pairs file: CSV, JSON Lines or JSON, with our names for its columns or those of a published data set.

use std::{ops::Range, path::Path};

use serde_json::{Map, Value, json};

use super::{
    TextPair, TextPairs,
    cells::{as_text, column_name, locate, messages_in, text_in, with_span_columns},
};
use data::{
    Error, Result,
    text_file::{
        columns::{Columns, advice},
        read_text,
        rows::{Layout, Problem, Row, filled_cell},
    },
};
use hub::Message;

const MAX_BYTES: u64 = 64 << 20;
const PROMPTS: [&str; 2] = ["clean", "corrupted"];
const SECOND_SENTENCES: [&str; 2] = ["clean_pair", "corrupted_pair"];
const ANSWERS: [&str; 2] = ["correct", "incorrect"];
const SPANS: [&str; 2] = ["span ", "corrupted span "];
/// A column of answers whose name ends like this holds token ids.
const ID_ENDINGS: [&str; 3] = ["_id", "_ids", "_idx"];
/// These published columns hold the next word without its space.
const BARE_WORDS: [&str; 5] = [
    "one_prefix_word_good",
    "one_prefix_word_bad",
    "attribute",
    "requested_rewrite.target_true.str",
    "requested_rewrite.target_new.str",
];
const SUBJECT: &str = "subject";

impl TextPairs {
    #[rustfmt::skip]
    pub const LAYOUT: Layout = Layout {
        noun: "pair",
        columns: &[&["clean", "correct"]],
        optional: &[
            "corrupted", "incorrect", "clean_pair", "corrupted_pair", SUBJECT, "span NAME", "corrupted span NAME",
        ],
        other_names: &[
            ("clean", &["clean_prefix", "clean_prompt", "prefix", "prompt", "messages", "one_prefix_prefix", "requested_rewrite.prompt"]),
            ("corrupted", &["patch_prefix", "corrupted_prompt", "corrupt"]),
            ("correct", &[
                "correct_id", "correct_idx", "clean_answer", "clean_answer_idx", "answer", "answers", "target",
                BARE_WORDS[0], BARE_WORDS[2], BARE_WORDS[3],
            ]),
            ("incorrect", &[
                "incorrect_id", "incorrect_idx", "patch_answer", "corrupted_answer_idx", "wrong_answers",
                BARE_WORDS[1], BARE_WORDS[4],
            ]),
            (SUBJECT, &["requested_rewrite.subject"]),
        ],
        column_name,
    };

    /// Reads rows with `clean` and `correct`, and usually `corrupted` and `incorrect`. No space is trimmed.
    pub fn read(path: &Path, columns: &Columns) -> Result<Self> {
        let pairs = parse(&read_text(path, MAX_BYTES)?, columns, true);
        Ok(Self {
            source: path.display().to_string(),
            pairs: pairs.map_err(|problem| Error::file(path, problem))?,
        })
    }

    /// Parses rows that are in memory. Reports call the text `source`.
    pub fn parse(source: &str, text: &str, columns: &Columns) -> Result<Self> {
        let pairs =
            parse(text, columns, false).map_err(|problem| Error::Usage(format!("{source}: {problem}")))?;
        Ok(Self { source: source.to_owned(), pairs })
    }

    /// The pairs as JSON Lines, which [`TextPairs::read`] gives back.
    pub fn to_json_lines(&self) -> String {
        self.pairs.iter().map(|pair| format!("{}\n", Value::Object(pair.to_json()))).collect()
    }
}

impl TextPair {
    fn to_json(&self) -> Map<String, Value> {
        let mut line = Map::new();
        let sides = || (0..2).filter(|&side| !self.prompts[side].is_empty());
        for side in sides() {
            let message = |Message { role, content }: &Message| json!({ "role": role, "content": content });
            let prompt = match &self.conversations[side][..] {
                [] => json!(self.prompts[side]),
                messages => messages.iter().map(message).collect(),
            };
            line.insert(PROMPTS[side].into(), prompt);
        }
        for side in (0..2).filter(|&side| !self.answers[side].is_empty()) {
            let ending = if self.are_ids[side] { ID_ENDINGS[0] } else { "" };
            line.insert(format!("{}{ending}", ANSWERS[side]), json!(self.answers[side]));
        }
        let spans = [("spans", &self.spans), ("corrupted_spans", &self.corrupted_spans)];
        for ((key, spans), prompt) in spans.into_iter().zip(&self.prompts) {
            let typed = |bytes: &Range<usize>| {
                let text = &prompt[bytes.clone()];
                let numbered = (1..=prompt.len()).map(|number| format!("{text}#{number}"));
                [text.to_owned()]
                    .into_iter()
                    .chain(numbered)
                    .find(|typed| locate(typed, prompt, "").as_ref() == Ok(bytes))
            };
            if key == "spans" || !spans.is_empty() {
                line.insert(
                    key.into(),
                    spans.iter().map(|(name, bytes)| (name.as_str(), typed(bytes))).collect(),
                );
            }
        }
        if let Some(sentences) = &self.second_sentences {
            line.extend(sides().map(|side| (SECOND_SENTENCES[side].to_owned(), json!(sentences[side]))));
        }
        // Read again, a column with another of our names could stand in for one that was left out.
        let is_read =
            |name: &str| TextPairs::LAYOUT.other_names.iter().any(|(_, names)| names.contains(&name));
        let others = self.columns.iter().filter(|(name, _)| !is_read(name));
        line.extend(others.map(|(name, cell)| (name.clone(), json!(cell))));
        line
    }
}

fn parse(text: &str, columns: &Columns, is_file: bool) -> Problem<Vec<TextPair>> {
    let mut pairs: Vec<TextPair> = Vec::new();
    for row in TextPairs::LAYOUT.rows(text.as_bytes(), columns, None)? {
        let (record, row) = row?;
        if pairs.len() == TextPairs::MAX_PAIRS {
            return Err(format!("has more than {} pairs; use fewer", TextPairs::MAX_PAIRS));
        }
        let line = if is_file { format!(" (line {})", record.line) } else { String::new() };
        let name = format!("row {}{line}", pairs.len() + 1);
        let pair =
            TextPair { row: name.clone(), ..pair(row).map_err(|problem| format!("{name} {problem}"))? };
        pairs.first().map_or(Ok(()), |first| require_alike(first, &pair))?;
        pairs.push(pair);
    }
    if pairs.is_empty() {
        return Err("holds no pair; give a row with clean, corrupted, correct and incorrect".to_owned());
    }
    Ok(pairs)
}

/// A column that only some rows fill is a slip, since every pair is measured in the same way.
fn require_alike(first: &TextPair, pair: &TextPair) -> Problem<()> {
    let lacking = |pair: &TextPair| [pair.prompts[1].is_empty(), pair.answers[1].is_empty()];
    for (index, column) in [PROMPTS[1], ANSWERS[1]].into_iter().enumerate() {
        let [without, with] = match [first, pair].map(|pair| lacking(pair)[index]) {
            [true, false] => [&first.row, &pair.row],
            [false, true] => [&pair.row, &first.row],
            _ => continue,
        };
        return Err(format!("{without} has no `{column}`, though {with} has; fill it in, or remove the row"));
    }
    Ok(())
}

fn pair(mut row: Row) -> Problem<TextPair> {
    row.cells = with_span_columns(row.cells);
    let (cells, mut pair) = (&row.cells, TextPair::default());
    let lacks = |column: &str| match cells.iter().any(|(name, _)| name == column) {
        true => format!("has no `{}`; fill it in, or remove the row", row.source(column)),
        false => format!("has no `{column}`. {}", advice(column, &row.keys)),
    };
    for column in TextPairs::LAYOUT.columns[0] {
        filled_cell(cells, column)?.ok_or_else(|| lacks(column))?;
    }
    for (side, column) in PROMPTS.into_iter().enumerate() {
        let Some(cell) = filled_cell(cells, column)? else { continue };
        pair.conversations[side] = messages_in(cell)?.unwrap_or_default();
        pair.prompts[side] = match pair.conversations[side].last() {
            Some(last) => last.content.clone(),
            None => as_text(cell, column)?,
        };
    }
    if pair.prompts[1].is_empty() {
        name_subject(&row, &mut pair)?;
    }
    let [clean, corrupted] = SECOND_SENTENCES.map(|column| text_in(cells, column));
    pair.second_sentences = match (clean?, corrupted?) {
        (None, None) => None,
        (None, Some(_)) => return Err(lacks(SECOND_SENTENCES[0])),
        (Some(_), None) if !pair.prompts[1].is_empty() => return Err(lacks(SECOND_SENTENCES[1])),
        (Some(clean), corrupted) => Some([clean, corrupted.unwrap_or_default()]),
    };
    for side in 0..2 {
        let source = row.source(ANSWERS[side]);
        pair.answers[side] = answers(&row, ANSWERS[side], &pair.prompts[0])?;
        pair.are_ids[side] = holds_ids(source);
        let noun = match pair.conversations[side].is_empty() {
            true => format!("{} prompt", PROMPTS[side]),
            false => format!("{} conversation's last message", PROMPTS[side]),
        };
        let spans = if side == 0 { &mut pair.spans } else { &mut pair.corrupted_spans };
        for (column, _) in cells {
            if let Some(name) = column.strip_prefix(SPANS[side])
                && let Some(typed) = text_in(cells, column)?
            {
                spans.push((name.to_owned(), locate(&typed, &pair.prompts[side], &noun)?));
            }
        }
    }
    let ours = [PROMPTS, SECOND_SENTENCES, ANSWERS].concat();
    let is_read = |name: &str| {
        ours.iter().any(|&column| column == name || row.source(column) == name)
            || SPANS.iter().any(|start| name.starts_with(start))
    };
    let as_cell = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let others = cells.iter().filter(|(name, _)| !name.is_empty() && !is_read(name));
    pair.columns = others.map(|(name, value)| (name.clone(), as_cell(value))).collect();
    Ok(pair)
}

/// A file of facts names each prompt's subject, which a prompt may leave as `{}`. Its first mention becomes a span.
fn name_subject(row: &Row, pair: &mut TextPair) -> Problem<()> {
    let is_named = filled_cell(&row.cells, &format!("{}{SUBJECT}", SPANS[0]))?.is_some();
    let Some(subject) = text_in(&row.cells, SUBJECT)?.filter(|_| !is_named) else { return Ok(()) };
    let (prompt, subject) = (&mut pair.prompts[0], subject.trim());
    if let Some(start) = prompt.find("{}").filter(|_| pair.conversations[0].is_empty()) {
        prompt.replace_range(start..start + 2, subject);
        pair.spans.push((SUBJECT.to_owned(), start..start + subject.len()));
    } else if let Ok(bytes) = locate(&format!("{subject}#1"), prompt, "") {
        pair.spans.push((SUBJECT.to_owned(), bytes));
    }
    Ok(())
}

fn holds_ids(source: &str) -> bool {
    ID_ENDINGS.iter().any(|ending| source.ends_with(ending))
}

/// The alternatives in a column of answers.
fn answers(row: &Row, column: &str, prompt: &str) -> Problem<Vec<String>> {
    let (source, Some(cell)) = (row.source(column), filled_cell(&row.cells, column)?) else {
        return Ok(Vec::new());
    };
    // A CSV cell holds a list as JSON. pandas writes Python's own quotes there, which are no JSON.
    let is_list = |text: &str, quote| {
        text.trim().strip_prefix('[').is_some_and(|rest| rest.starts_with(quote))
            && text.trim().ends_with(']')
    };
    let typed = cell.as_str().unwrap_or_default();
    let parsed =
        serde_json::from_str::<Value>(typed).ok().filter(|_| holds_ids(source) || is_list(typed, '"'));
    if parsed.is_none() && (is_list(typed, '"') || is_list(typed, '\'')) {
        return Err(format!(
            "has {typed:.60} in `{source}`, which is no JSON list; write alternatives as [\" a\", \" b\"], or save the file as JSON Lines"
        ));
    }
    let values = match parsed.as_ref().unwrap_or(cell) {
        Value::Array(list) if !list.is_empty() => &list[..],
        value => std::slice::from_ref(value),
    };
    let answer = |value: &Value| {
        let text = as_text(value, source)?;
        if holds_ids(source) {
            // pandas writes whole numbers as 673.0 if their column ever had a gap.
            let id = text.trim().strip_suffix(".0").unwrap_or(text.trim()).parse::<u32>();
            return id.map(|id| id.to_string()).map_err(|_| {
                format!("has {text:?} in `{source}`, whose name says that it holds token ids; give an id, or rename the column")
            });
        }
        let is_spaced = prompt.ends_with(char::is_whitespace) || text.starts_with(char::is_whitespace);
        Ok(if BARE_WORDS.contains(&source) && !is_spaced { format!(" {text}") } else { text })
    };
    values.iter().map(answer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content(text: &str) -> Vec<TextPair> {
        let pairs = parse(text, &Columns::default(), true).unwrap();
        pairs.into_iter().map(|pair| TextPair { row: String::new(), columns: Vec::new(), ..pair }).collect()
    }

    #[test]
    fn every_form_of_a_file_gives_the_same_pairs() {
        let clean = content(
            "clean,corrupted,correct,incorrect,span S2\n\"Al and Alma, Al\",\"Al and Alma, Alma\", Alma, Al,Al#2\n",
        );
        assert_eq!(clean[0].answers, [[" Alma"], [" Al"]]);
        assert_eq!(clean[0].spans, [("S2".to_owned(), 13..15)]);
        for text in [
            "My pairs\n\nIncorrect;Note;Clean;CORRUPTED;Correct;Span_S2\n;;;;;\n Al;x;Al and Alma, Al;Al and Alma, Alma; Alma;Al#2",
            r#"{"Clean": "Al and Alma, Al", "corrupted": "Al and Alma, Alma", "correct": [" Alma"], "incorrect": " Al", "spans": {"S2": "Al#2"}}"#,
        ] {
            assert_eq!(content(text), clean);
        }
    }

    #[test]
    fn a_list_in_a_csv_cell_gives_alternatives() {
        let pairs = content("clean,corrupted,correct,incorrect\na,b,\"[\"\" c\"\", \"\" d\"\"]\",[1]\n");
        assert_eq!(pairs[0].answers, [vec![" c", " d"], vec!["[1]"]]);
    }

    #[test]
    fn generated_pairs_are_seeded_and_come_back_from_a_file() {
        // A year is two tokens, and a word one.
        let encode = |text: &str| match text.trim().parse::<u32>() {
            Ok(year) if year > 99 => vec![year / 100, year % 100],
            number => vec![number.unwrap_or(0)],
        };
        let wording = crate::prompts::Wording { mask: None, encode: &encode };
        for task in crate::prompts::Task::ALL {
            let [many, few, other] =
                [(40, 1), (3, 1), (3, 2)].map(|(count, seed)| task.generate(count, seed, &wording).unwrap());
            assert!(many.pairs[..3] == few.pairs && few.pairs != other.pairs);
            let unnamed = many.pairs.iter().map(|pair| TextPair { row: String::new(), ..pair.clone() });
            assert_eq!(content(&many.to_json_lines()), Vec::from_iter(unnamed));
        }
    }

    #[test]
    fn a_faulty_row_is_named_with_the_cause() {
        let header = "clean,corrupted,correct,incorrect";
        for (text, words) in [
            (format!("{header}\na,b,c,d\n\n\na,b,,d"), "row 2 (line 5) has no `correct`"),
            (format!("{header}\na, b,a, c,d,e"), "line 2 has more cells"),
            (format!("{header},span x\na a,b,c,d,a"), "`a` 2 times"),
            (format!("{header},span x\na a,b,c,d,a#3"), "not in its clean prompt"),
            (format!("{header}\na,b,\"[' c', ' d']\",e"), "no JSON list"),
            (format!("{header},correct\na,b,c,d,e"), "`correct` twice"),
            ("clean, corrupted, correct, incorrect\na, b, c, d".to_owned(), "padding"),
            ("clean,corrupted,right,wrong".to_owned(), "`clean`, `corrupted`, `right`, `wrong`"),
            (header.to_owned(), "holds no pair"),
            ("[{\"clean\": \"a\"}]".to_owned(), "row 1 (line 1) has no `correct`"),
            ("{\"clean\": ".to_owned(), "line 1 is no JSON object"),
        ] {
            let problem = parse(&text, &Columns::default(), true).unwrap_err();
            assert!(problem.contains(words), "{problem}");
        }
    }
}
