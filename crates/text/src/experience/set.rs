//! The training or the test examples of one experience, by index.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use super::file::{ExampleFile, Place};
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
    prompts::{Masks, TextExample, TokenizedExample, split_text},
};
use lego::task::Split;
use model::Output;
use train::Sequence;

/// What messages call an example, after its file and line.
const NAME: &str = "the example";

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

/// What [`ExampleSet::fit`] has found.
#[derive(Clone, Debug, Default)]
struct Tally {
    longest: usize,
    tokens: u64,
    split_lines: usize,
    skipped_lines: usize,
    lacking_space: usize,
    first_lacking_space: usize,
    answer_tokens: BTreeSet<u32>,
}

impl Tally {
    fn add(&mut self, example: &TokenizedExample) {
        self.longest = self.longest.max(example.prompt.tokens.len());
        self.tokens += example.prompt.tokens.len() as u64;
    }
}

/// Examples are read or generated as they are asked for. A clone shares the index.
#[derive(Clone, Debug)]
pub struct ExampleSet {
    pub(super) examples: Examples,
    tally: Tally,
}

impl From<Examples> for ExampleSet {
    fn from(examples: Examples) -> Self {
        Self { examples, tally: Tally::default() }
    }
}

#[expect(clippy::len_without_is_empty, reason = "a set is never empty")]
impl ExampleSet {
    /// All examples of a file.
    pub fn of_file(path: &Path, columns: &Columns) -> Result<Self> {
        let mut places = Vec::new();
        let file = ExampleFile::open(path, columns, false, &mut |place, _| places.push(place))?;
        Ok(Examples::File { file: file.into(), places: places.into(), max_tokens: None }.into())
    }

    /// For plain text, this is final only after [`Self::fit`].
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
            Examples::File { file, places, .. } => file.example(places[index]),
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

    /// Tokenises and checks every example. Lines of plain text are split to fit the model, or skipped if they have no target.
    pub fn fit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let mut tally = Tally {
            split_lines: self.tally.split_lines,
            skipped_lines: self.tally.skipped_lines,
            ..Tally::default()
        };
        if let Examples::File { file, places, max_tokens } = &self.examples
            && file.is_plain()
        {
            let (limit, mut fitted) =
                (max_tokens.unwrap_or(usize::MAX).min(checkpoint.numbering.limit), Vec::new());
            for (index, (example, place)) in self.iter().zip(places.iter()).enumerate() {
                let pieces = fit_line(checkpoint, &example?, place.start, limit, &mut tally);
                fitted.extend(pieces.map_err(self.blame(index))?);
            }
            if fitted.is_empty() {
                return Err(Error::file(
                    &file.digest.path,
                    "leaves a training or a test set with no line that has a token to predict; give longer lines",
                ));
            }
            fitted.shrink_to_fit();
            self.examples =
                Examples::File { file: file.clone(), places: fitted.into(), max_tokens: *max_tokens };
        } else {
            for (index, example) in self.iter().enumerate() {
                let example = example?;
                let tokenized = checked(checkpoint, &example).map_err(self.blame(index))?;
                tally.add(&tokenized);
                if is_answered(checkpoint, &example) {
                    tally.answer_tokens.extend(tokenized.targets);
                }
                if example.lacks_space() && !checkpoint.chat && !checkpoint.tokenizer.is_of_spaced_words() {
                    tally.first_lacking_space =
                        if tally.lacking_space == 0 { index } else { tally.first_lacking_space };
                    tally.lacking_space += 1;
                }
            }
        }
        self.tally = tally;
        Ok(())
    }

    /// What a user should know of [`Self::fit`]. The examples are called `noun`.
    pub fn warnings(&self, noun: &str) -> Vec<String> {
        let Examples::File { file, places, .. } = &self.examples else { return Vec::new() };
        let Tally { longest, split_lines, skipped_lines, lacking_space, first_lacking_space, .. } =
            self.tally;
        let (path, mut warnings) = (file.digest.path.display(), Vec::new());
        if split_lines + skipped_lines > 0 {
            warnings.push(format!(
                "{path}: of the {noun} lines, {split_lines} were split into pieces of at most {longest} tokens, and \
                 {skipped_lines} were skipped as too short to have a token to predict."
            ));
        }
        if lacking_space > 0 {
            let line = file.line_of(places[first_lacking_space]).unwrap_or_default();
            warnings.push(format!(
                "{path}: in {lacking_space} {noun} examples, the first on line {line}, the answer follows the prompt with \
                 no space, and the model reads the two joined. If the answer is a new word, begin it with a space."
            ));
        }
        warnings
    }
}

fn is_answered(checkpoint: &Checkpoint, example: &TextExample) -> bool {
    example.has_answer() || matches!(checkpoint.model.output(), Ok(Output::SequenceLabel))
}

fn checked(checkpoint: &Checkpoint, example: &TextExample) -> Result<TokenizedExample> {
    let tokenized = example.tokenize(checkpoint, NAME, Masks::Fixed)?;
    // Every unknown word is the same token, so any of them would count as the right answer.
    require!(
        !example.has_answer()
            || !tokenized.targets.iter().any(|&id| checkpoint.tokenizer.stands_for_a_word(id)),
        "{NAME} has a word in its answer for which the model has no token; use another word, or another model"
    );
    Ok(tokenized)
}

/// The places of a line's pieces. The line begins at the byte `start` of its file.
fn fit_line(
    checkpoint: &Checkpoint,
    line: &TextExample,
    start: u64,
    limit: usize,
    tally: &mut Tally,
) -> Result<Vec<Place>> {
    let tokenize = |text: &TextExample| text.tokenize_if_long_enough(checkpoint, NAME, Masks::Fixed);
    if let Some(whole) = tokenize(line).ok().flatten().filter(|whole| whole.prompt.tokens.len() <= limit) {
        tally.add(&whole);
        return Ok(vec![Place::of(start, &line.text)]);
    }
    let mut places = Vec::new();
    for piece in split_text(checkpoint, &line.text, limit)? {
        let Some((place, text)) = Place::trimmed(start + piece.start as u64, &line.text[piece]) else {
            continue;
        };
        if let Some(tokenized) = tokenize(&TextExample::whole(text))? {
            tally.add(&tokenized);
            places.push(place);
        }
    }
    *(if places.is_empty() { &mut tally.skipped_lines } else { &mut tally.split_lines }) += 1;
    Ok(places)
}
