//! Texts, examples or conversations in memory: typed, given as rows, or read from a file.

use std::{io::Read, ops::ControlFlow, path::Path};

use super::{Columns, LeftOut, TextExample, TextPrompt, TextUse, corpus::examples_in, fit::Fitter};
use data::{
    Error, Result,
    error::{require, usage},
    store::shipped::open_input,
    text_file::{records::Boundary, rows::Problem, too_large},
};
use hub::{Checkpoint, MAX_TEXTS};
use model::Prompt;

const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub struct Texts {
    /// What reports call the texts.
    pub source: String,
    pub examples: Vec<TextExample>,
    /// For a model that reads two sentences, the second of each text. Otherwise it is empty.
    pub seconds: Vec<String>,
}

/// Texts as one model reads them.
#[derive(Clone, Debug)]
pub struct TextPrompts {
    /// At least one.
    pub items: Vec<TextPrompt>,
    pub left_out: LeftOut,
    /// All that a user should know of the model's files, of the tokens, and of what was left out.
    pub warnings: Vec<String>,
}

impl TextPrompts {
    pub fn prompts(&self) -> Vec<Prompt> {
        self.items.iter().map(|item| item.prompt.clone()).collect()
    }

    /// The examples that were kept, with the pieces of those that were split.
    pub fn examples(&self) -> Vec<TextExample> {
        self.items.iter().map(|item| item.example.clone()).collect()
    }
}

impl Texts {
    pub fn new(source: impl Into<String>, examples: Vec<TextExample>) -> Self {
        Self { source: source.into(), examples, seconds: Vec::new() }
    }

    pub fn typed(texts: Vec<String>, seconds: Vec<String>) -> Self {
        Self { seconds, ..Self::new("the given texts", texts.into_iter().map(TextExample::whole).collect()) }
    }

    /// Reads a whole file of rows, or of plain lines.
    pub fn read(path: &Path, columns: &Columns) -> Result<Self> {
        let file = open_input(path)?;
        if file.metadata().map_err(Error::io(path))?.len() > MAX_BYTES {
            return Err(too_large(path, MAX_BYTES));
        }
        // A pipe has no size beforehand.
        let mut reader = file.take(MAX_BYTES + 1);
        let examples: Result<Vec<_>> = examples_in(path, &mut reader, columns, Boundary::Line)?
            .take(MAX_TEXTS + 1)
            .map(|numbered| Ok(numbered?.0))
            .collect();
        match examples {
            _ if reader.limit() == 0 => Err(too_large(path, MAX_BYTES)),
            Ok(examples) if !(1..=MAX_TEXTS).contains(&examples.len()) => Err(Error::file(
                path,
                format!("must hold 1 to {MAX_TEXTS} inputs, one on each line or in each row"),
            )),
            examples => Ok(Self::new(path.display().to_string(), examples?)),
        }
    }

    /// Parses rows that are in memory. Reports call them `source`, and number them instead of giving lines.
    pub fn parse(source: &str, text: &str, columns: &Columns) -> Result<Self> {
        let rows = TextExample::LAYOUT.rows(text.as_bytes(), columns, None);
        let examples: Problem<_> = rows.and_then(|rows| {
            rows.map(|row| row.and_then(|(record, row)| TextExample::of_row(record.line, row))).collect()
        });
        Ok(Self::new(source, examples.map_err(|problem| usage!("{source}: {problem}"))?))
    }

    /// The texts as a model's prompts. What does not fit the model is split or left out, as `text_use` says, and counted.
    /// But a text that is no file's, and is not to be scored, must fit: it was chosen alone, and results go by its place.
    pub fn prompts(&self, checkpoint: &Checkpoint, text_use: TextUse) -> Result<TextPrompts> {
        self.first_prompts(checkpoint, text_use, usize::MAX)
    }

    /// The first `count` of [`Self::prompts`].
    pub fn first_prompts(
        &self,
        checkpoint: &Checkpoint,
        text_use: TextUse,
        count: usize,
    ) -> Result<TextPrompts> {
        let (texts, seconds) = (self.examples.len(), self.seconds.len());
        require!(
            (1..=MAX_TEXTS).contains(&texts.min(count)),
            "give 1 to {MAX_TEXTS} texts, not {}",
            texts.min(count)
        );
        require!(
            seconds == 0 || seconds == texts,
            "there are {texts} texts and {seconds} second sentences; give one for each text"
        );
        let (mut fitter, mut items) = (Fitter::new(checkpoint, &self.source, text_use, None), Vec::new());
        let mut keep = |item| {
            items.push(item);
            Ok(if items.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        for (index, example) in self.examples.iter().enumerate() {
            let second = self.seconds.get(index).map(String::as_str);
            let flow = match second.is_some() || example.line.is_none() && text_use != TextUse::Scored {
                true => keep(fitter.exactly(example, index + 1, second)?)?,
                false => fitter.add(example, index + 1, &mut keep)?,
            };
            if flow.is_break() {
                break;
            }
        }
        let left_out = fitter.finish()?;
        let prompts = Vec::from_iter(items.iter().map(|item| item.prompt.clone()));
        let warnings =
            [checkpoint.warnings(), &checkpoint.warnings_about(&prompts), &left_out.warnings(&self.source)]
                .concat();
        Ok(TextPrompts { items, left_out, warnings })
    }
}
