//! The training or the test examples of one experience, by index.

use std::{collections::BTreeMap, ops::Range, path::Path, sync::Arc};

use super::{
    file::{ExampleFile, Place},
    fit::Tally,
};
use crate::generators::Generate;
use data::{
    Error, Result,
    error::{require, usage},
    interrupt,
    random::{Purpose, stream},
    text_file::columns::Columns,
};
use hub::Checkpoint;
use interp::{
    observe::Spans,
    prompts::{Masks, TextExample, TokenizedExample},
};
use lego::task::Split;
use model::Output;
use train::Sequence;

/// What messages call an example, after its file and line.
pub(super) const NAME: &str = "the example";

/// An example as the model is trained or tested on it.
#[derive(Clone, Debug)]
pub struct Tokenized {
    pub sequence: Sequence,
    pub spans: Spans,
    /// Whether the targets are an answer or a label, and not the tokens of a whole text.
    pub has_answer: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Examples {
    File { file: Arc<ExampleFile>, places: Arc<Vec<Place>>, max_tokens: Option<usize> },
    Generated { experience: String, generator: Arc<dyn Generate>, split: Split },
}

/// Examples are read or generated as they are asked for. A clone shares the index.
#[derive(Clone, Debug)]
pub struct ExampleSet {
    pub(super) examples: Examples,
    /// By index, which bytes of its row's text an example is, where a row was split. Plain text needs none.
    pub(super) pieces: Arc<BTreeMap<usize, Range<usize>>>,
    pub(super) tally: Tally,
}

impl From<Examples> for ExampleSet {
    fn from(examples: Examples) -> Self {
        Self { examples, pieces: Arc::default(), tally: Tally::default() }
    }
}

#[expect(clippy::len_without_is_empty, reason = "a set is never empty")]
impl ExampleSet {
    /// All examples of a file.
    pub fn of_file(path: &Path, columns: &Columns) -> Result<Self> {
        let (mut places, shipped) = (Vec::new(), data::store::shipped::example(path));
        let file = ExampleFile::open(shipped.as_deref().unwrap_or(path), columns, false, &mut |place, _| {
            places.push(place)
        })?;
        let mut set =
            Self::from(Examples::File { file: file.into(), places: places.into(), max_tokens: None });
        set.count_blank_rows();
        Ok(set)
    }

    /// For texts without answers, this is final only after [`Self::fit`].
    pub fn len(&self) -> usize {
        match &self.examples {
            Examples::File { places, .. } => places.len(),
            Examples::Generated { generator, split, .. } => generator.count(*split),
        }
    }

    /// The tokens of the longest example, after [`Self::fit`].
    pub fn longest(&self) -> usize {
        self.tally.longest
    }

    /// The tokens of all examples, after [`Self::fit`].
    pub fn tokens(&self) -> u64 {
        self.tally.tokens
    }

    /// The tokens or classes of all answers, in order, after [`Self::fit`]. There are none if they leave no choice.
    pub fn choices(&self) -> Vec<u32> {
        let tokens = &self.tally.answer_tokens;
        tokens.iter().copied().filter(|_| tokens.len() > 1).collect()
    }

    /// The indices of at most `count` examples, in order. They are drawn from the whole set, since a file may be sorted,
    /// and are always the same ones.
    pub fn sample(&self, count: usize) -> Vec<usize> {
        let mut random = stream(0, Purpose::Holdout, [1, 0]);
        let mut indices = rand::seq::index::sample(&mut random, self.len(), count.min(self.len())).into_vec();
        indices.sort_unstable();
        indices
    }

    pub fn example(&self, index: usize) -> Result<TextExample> {
        require!(index < self.len(), "there is no example {}, only {}", index + 1, self.len());
        match &self.examples {
            Examples::File { file, places, .. } => {
                let mut example = file.example(places[index])?;
                if let Some(piece) = self.pieces.get(&index) {
                    example.text = example.text[piece.clone()].to_owned();
                }
                Ok(example)
            }
            Examples::Generated { generator, split, .. } => Ok(generator.example(*split, index)),
        }
    }

    /// Every example in turn.
    pub fn iter(&self) -> impl Iterator<Item = Result<TextExample>> {
        (0..self.len()).map(|index| interrupt::check().and_then(|()| self.example(index)))
    }

    /// The checkpoint's head decides the loss, as in [`TextExample::tokenize`].
    pub fn tokenized(&self, index: usize, checkpoint: &Checkpoint, masks: Masks) -> Result<Tokenized> {
        let example = self.example(index)?;
        let tokenized = example.tokenize(checkpoint, NAME, masks);
        let TokenizedExample { prompt, targets, spans, .. } = tokenized.map_err(self.blame(index))?;
        Ok(Tokenized {
            sequence: Sequence { prompt, targets },
            spans,
            has_answer: is_answered(checkpoint, &example),
        })
    }

    /// Puts an example's file and line before a problem with it.
    pub(super) fn blame(&self, index: usize) -> impl FnOnce(Error) -> Error {
        move |error| match (error, &self.examples) {
            (Error::Usage(problem), Examples::File { file, places, .. }) => match file.line_of(places[index])
            {
                Ok(line) => Error::file(&file.digest.path, format!("line {line}: {problem}")),
                Err(error) => error,
            },
            (Error::Usage(problem), Examples::Generated { experience, split, .. }) => {
                usage!("experience `{experience}`, {split} example {}: {problem}", index + 1)
            }
            (other, _) => other,
        }
    }
}

pub(super) fn is_answered(checkpoint: &Checkpoint, example: &TextExample) -> bool {
    example.has_answer() || matches!(checkpoint.model.output(), Ok(Output::SequenceLabel))
}
