//! Texts that are read once, one at a time, so that a file of any size takes little memory.

use std::{io::Read, ops::ControlFlow, path::Path};

use super::{Columns, LeftOut, TextExample, TextPrompt, TextUse, Texts, fit::Fitter};
use data::{Error, Result, store::shipped::open_input, text_file::records::Boundary};
use hub::Checkpoint;
use model::Prompt;

/// An example and its number from 1. In plain text that is its line, which the passages of a long line share.
type Numbered = (TextExample, usize);

pub struct Corpus {
    /// What reports call the texts.
    pub source: String,
    /// The size of the file, if it has one, for a progress bar.
    pub bytes: Option<u64>,
    examples: Box<dyn Iterator<Item = Result<Numbered>> + Send>,
}

/// Each example of the file at `path`, with its line.
pub(super) fn examples_in<R: Read>(
    path: &Path,
    reader: R,
    columns: &Columns,
    plain: Boundary,
) -> Result<impl Iterator<Item = Result<Numbered>> + use<R>> {
    let rows =
        TextExample::rows(path, reader, columns, plain).map_err(|problem| Error::file(path, problem))?;
    let (path, is_plain) = (path.to_owned(), rows.format.is_plain());
    Ok(rows.zip(1..).map(move |(row, number)| {
        let example = row.and_then(|(record, row)| {
            let example = TextExample { line: Some(record.line), ..TextExample::of_row(record.line, row)? };
            Ok((example, if is_plain { record.line } else { number }))
        });
        example.map_err(|problem| Error::file(&path, problem))
    }))
}

impl Corpus {
    /// Checks the file's first row. Call it before a model is opened, so that a wrong file costs no download.
    pub fn open(path: &Path, columns: &Columns) -> Result<Self> {
        let file = open_input(path)?;
        let bytes = Some(file.metadata().map_err(Error::io(path))?.len()).filter(|&bytes| bytes > 0);
        let mut examples = examples_in(path, file, columns, Boundary::Passage)?;
        let first = examples
            .next()
            .ok_or_else(|| Error::file(path, "holds no text; add some, or name another file"))??;
        Ok(Self {
            source: path.display().to_string(),
            bytes,
            examples: Box::new([Ok(first)].into_iter().chain(examples)),
        })
    }

    /// The first texts as prompts of at most `max_tokens`. They stay in the corpus.
    pub fn first_prompts(
        &mut self,
        checkpoint: &Checkpoint,
        texts: usize,
        max_tokens: usize,
    ) -> Result<Vec<Prompt>> {
        let first = self.examples.by_ref().take(texts).collect::<Result<Vec<_>>>()?;
        let (mut fitter, mut prompts) =
            (Fitter::new(checkpoint, &self.source, TextUse::Read, Some(max_tokens)), Vec::new());
        for (example, number) in &first {
            let _ = fitter.add(example, *number, &mut |text: TextPrompt| {
                prompts.push(text.prompt);
                Ok(ControlFlow::Continue(()))
            })?;
        }
        let rest = std::mem::replace(&mut self.examples, Box::new(std::iter::empty()));
        self.examples = Box::new(first.into_iter().map(Ok).chain(rest));
        Ok(prompts)
    }

    /// Hands `each` every text as the model reads it, until `each` breaks. A text is split into pieces of at most
    /// `max_tokens`, or of the model's positions.
    pub fn for_each_prompt(
        self,
        checkpoint: &Checkpoint,
        max_tokens: Option<usize>,
        mut each: impl FnMut(TextPrompt) -> Result<ControlFlow<()>>,
    ) -> Result<LeftOut> {
        let mut fitter = Fitter::new(checkpoint, &self.source, TextUse::Read, max_tokens);
        for numbered in self.examples {
            let (example, number) = numbered?;
            if fitter.add(&example, number, &mut each)?.is_break() {
                break;
            }
        }
        fitter.finish()
    }
}

impl From<Texts> for Corpus {
    /// Second sentences are not kept.
    fn from(texts: Texts) -> Self {
        Self {
            source: texts.source,
            bytes: None,
            examples: Box::new(texts.examples.into_iter().zip(1..).map(Ok)),
        }
    }
}
