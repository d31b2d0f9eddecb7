//! A pairs file: CSV or JSON Lines.

use std::{ops::Range, path::Path};

use serde_json::{Value, json};

use super::{
    TextPair, TextPairs,
    span_columns::{column_name, locate, with_span_columns},
};
use data::{
    Error, Result,
    text_file::{
        read_text,
        rows::{Cells, Layout, Problem, filled_cell},
    },
};

const MAX_BYTES: u64 = 64 << 20;
const COLUMNS: [&str; 4] = ["clean", "corrupted", "correct", "incorrect"];
const CLEAN: &str = "clean prompt";

impl TextPairs {
    /// Reads CSV or JSON Lines with `clean`, `corrupted`, `correct` and `incorrect`. No space is trimmed.
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path, MAX_BYTES)?;
        let pairs = parse(&text).map_err(|problem| Error::file(path, problem))?;
        Ok(Self { source: path.display().to_string(), pairs })
    }

    /// Parses CSV or JSON Lines that is in memory. Reports call the text `source`.
    pub fn parse(source: &str, text: &str) -> Result<Self> {
        let pairs = parse(text).map_err(|problem| Error::Usage(format!("{source}: {problem}")))?;
        Ok(Self { source: source.to_owned(), pairs })
    }

    /// The pairs as JSON Lines, which [`TextPairs::read`] gives back.
    pub fn to_json_lines(&self) -> String {
        let line = |pair: &TextPair| {
            let ([clean, corrupted], [correct, incorrect]) = (&pair.prompts, &pair.answers);
            let typed = |bytes: &Range<usize>| {
                let text = &clean[bytes.clone()];
                let forms = (1..=clean.len()).map(|number| format!("{text}#{number}"));
                [text.to_owned()]
                    .into_iter()
                    .chain(forms)
                    .find(|typed| locate(typed, clean, CLEAN).as_ref() == Ok(bytes))
            };
            let spans =
                Value::from_iter(pair.spans.iter().map(|(name, bytes)| (name.as_str(), typed(bytes))));
            let mut line = json!({ "clean": clean, "corrupted": corrupted, "correct": correct, "incorrect": incorrect, "spans": spans });
            if let Some([clean, corrupted]) = &pair.second_sentences {
                (line["clean_pair"], line["corrupted_pair"]) = (json!(clean), json!(corrupted));
            }
            format!("{line}\n")
        };
        self.pairs.iter().map(line).collect()
    }
}

fn parse(text: &str) -> Problem<Vec<TextPair>> {
    let mut pairs: Vec<TextPair> = Vec::new();
    let mut add = |line: usize, cells: Cells| {
        if pairs.len() == TextPairs::MAX_PAIRS {
            return Err(format!("has more than {} pairs; use fewer", TextPairs::MAX_PAIRS));
        }
        let row = format!("row {} (line {line})", pairs.len() + 1);
        let pair =
            pair(&with_span_columns(cells), pairs.first()).map_err(|problem| format!("{row} {problem}"))?;
        pairs.push(TextPair { row, ..pair });
        Ok(())
    };
    Layout { noun: "pair", columns: &[&COLUMNS], column_name }.read(text, &mut add)?;
    if pairs.is_empty() {
        return Err(format!("holds no pair; give a row with {}", COLUMNS.join(", ")));
    }
    Ok(pairs)
}

fn pair(cells: &Cells, first: Option<&TextPair>) -> Problem<TextPair> {
    let cell = |name: &str| filled_cell(cells, name);
    let needed =
        |name: &str| cell(name)?.ok_or_else(|| format!("has no `{name}`; fill it in, or remove the row"));
    let as_text = |value: &Value, name: &str| match value {
        Value::String(text) if !text.is_empty() => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(format!("has {value} for `{name}`; give a text")),
    };
    let text = |name: &str| as_text(needed(name)?, name);
    let alternatives = |name: &str| match needed(name)? {
        Value::Array(list) if !list.is_empty() => list.iter().map(|value| as_text(value, name)).collect(),
        value => as_text(value, name).map(|text| vec![text]),
    };
    let prompts = [text("clean")?, text("corrupted")?];
    let has_second = cell("clean_pair")?.or(cell("corrupted_pair")?).is_some();
    let own = Vec::from_iter(cells.iter().filter_map(|(column, _)| column.strip_prefix("span ")));
    let names =
        first.map_or(own.clone(), |first| first.spans.iter().map(|(name, _)| name.as_str()).collect());
    if let Some(extra) = own.iter().find(|name| !names.contains(name)) {
        return Err(format!(
            "has the span `{extra}`, which the first row lacks; name the same spans in every row"
        ));
    }
    let span =
        |name: &&str| Ok((name.to_string(), locate(&text(&format!("span {name}"))?, &prompts[0], CLEAN)?));
    Ok(TextPair {
        row: String::new(),
        second_sentences: if has_second {
            Some([text("clean_pair")?, text("corrupted_pair")?])
        } else {
            None
        },
        answers: [alternatives("correct")?, alternatives("incorrect")?],
        spans: names.iter().map(span).collect::<Problem<_>>()?,
        prompts,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content(text: &str) -> Vec<TextPair> {
        parse(text).unwrap().into_iter().map(|pair| TextPair { row: String::new(), ..pair }).collect()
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
            (format!("{header},correct\na,b,c,d,e"), "`correct` twice"),
            ("clean, corrupted, correct, incorrect\na, b, c, d".to_owned(), "padding"),
            ("clean,corrupt,correct,incorrect".to_owned(), "no column corrupted"),
            (header.to_owned(), "holds no pair"),
            ("[{\"clean\": \"a\"}]".to_owned(), "row 1 (line 1) has no `corrupted`"),
            ("{\"clean\": ".to_owned(), "line 1 is no JSON object"),
        ] {
            let problem = parse(&text).unwrap_err();
            assert!(problem.contains(words), "{problem}");
        }
    }
}
