//! Checking a set of examples against a model, and cutting its texts to the model's length.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{
    ExampleSet,
    file::Place,
    set::{Examples, NAME, is_answered},
};
use data::{Error, Result, error::require};
use hub::Checkpoint;
use interp::prompts::{Masks, Reason, TextExample, TokenizedExample, split_text};

/// What [`ExampleSet::fit`] has found.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    pub longest: usize,
    pub tokens: u64,
    split_lines: usize,
    skipped_lines: usize,
    lacking_space: usize,
    first_lacking_space: usize,
    pub answer_tokens: BTreeSet<u32>,
}

impl Tally {
    fn add(&mut self, example: &TokenizedExample) {
        self.longest = self.longest.max(example.prompt.tokens.len());
        self.tokens += example.prompt.tokens.len() as u64;
    }

    /// Counts an example that must be taken whole, and that will have this index.
    fn check(&mut self, checkpoint: &Checkpoint, example: &TextExample, index: usize) -> Result<()> {
        let tokenized = example.tokenize(checkpoint, NAME, Masks::Fixed)?;
        // Every unknown word is the same token, so any of them would count as the right answer.
        require!(
            !example.has_answer()
                || !tokenized.targets.iter().any(|&id| checkpoint.tokenizer.stands_for_a_word(id)),
            "{NAME} has a word in its answer for which the model has no token; use another word, or another model"
        );
        self.add(&tokenized);
        if is_answered(checkpoint, example) {
            self.answer_tokens.extend(tokenized.targets);
        }
        if example.lacks_space() && !checkpoint.chat && !checkpoint.tokenizer.is_of_spaced_words() {
            self.first_lacking_space = if self.lacking_space == 0 { index } else { self.first_lacking_space };
            self.lacking_space += 1;
        }
        Ok(())
    }

    /// Counts a text, and gives the bytes of those of its pieces that have a target.
    fn pieces(&mut self, checkpoint: &Checkpoint, text: &str, limit: usize) -> Result<Vec<Range<usize>>> {
        let tokenize =
            |text: &str| TextExample::whole(text).tokenize_if_long_enough(checkpoint, NAME, Masks::Fixed);
        let mut pieces = Vec::new();
        if let Some(whole) = tokenize(text).ok().flatten().filter(|whole| whole.prompt.tokens.len() <= limit)
        {
            self.add(&whole);
            pieces.push(0..text.len());
            return Ok(pieces);
        }
        for piece in split_text(checkpoint, text, limit) {
            let piece = piece?;
            let (start, trimmed) = (piece.end - text[piece.clone()].trim_start().len(), text[piece].trim());
            if !trimmed.is_empty()
                && let Some(tokenized) = tokenize(trimmed)?
            {
                self.add(&tokenized);
                pieces.push(start..start + trimmed.len());
            }
        }
        *(if pieces.is_empty() { &mut self.skipped_lines } else { &mut self.split_lines }) += 1;
        Ok(pieces)
    }
}

impl ExampleSet {
    /// Tokenises and checks every example. A text without an answer, a label to predict or spans is split to fit the
    /// model, or skipped if it has no target.
    pub fn fit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let Tally { split_lines, skipped_lines, .. } = self.tally;
        let mut tally = Tally { split_lines, skipped_lines, ..Tally::default() };
        let Examples::File { file, places, max_tokens } = &self.examples else {
            for (index, example) in self.iter().enumerate() {
                tally.check(checkpoint, &example?, index).map_err(self.blame(index))?;
            }
            self.tally = tally;
            return Ok(());
        };
        let limit = max_tokens.unwrap_or(usize::MAX).min(checkpoint.numbering.limit);
        let (mut fitted, mut pieces) = (Vec::new(), BTreeMap::new());
        for (index, (example, &place)) in self.iter().zip(places.iter()).enumerate() {
            let example = example?;
            if is_answered(checkpoint, &example) || !example.spans.is_empty() {
                require!(
                    max_tokens.is_none(),
                    "`max_tokens` splits only texts without answers, labels or spans, and {} has others; remove the key",
                    file.digest.path.display()
                );
                tally.check(checkpoint, &example, fitted.len()).map_err(self.blame(index))?;
                fitted.push(place);
                continue;
            }
            let earlier = self.pieces.get(&index).map(|piece| piece.start);
            for piece in tally.pieces(checkpoint, &example.text, limit).map_err(self.blame(index))? {
                if file.is_plain() {
                    fitted.push(Place::of(place.start + piece.start as u64, &example.text[piece]));
                    continue;
                }
                if earlier.is_some() || piece.len() < example.text.len() {
                    let start = earlier.unwrap_or(0);
                    pieces.insert(fitted.len(), start + piece.start..start + piece.end);
                }
                fitted.push(place);
            }
        }
        if fitted.is_empty() {
            return Err(Error::file(
                &file.digest.path,
                "leaves a training or a test set with no line that has a token to predict; give longer lines",
            ));
        }
        fitted.shrink_to_fit();
        let examples = Examples::File { file: file.clone(), places: fitted.into(), max_tokens: *max_tokens };
        *self = Self { examples, pieces: pieces.into(), tally };
        Ok(())
    }

    /// Counts the empty rows of the set's file as skipped.
    pub(super) fn count_blank_rows(&mut self) {
        if let Examples::File { file, .. } = &self.examples {
            self.tally.skipped_lines += file.blank_rows;
        }
    }

    /// How many rows or lines [`Self::fit`] has split, and how many it has skipped.
    pub fn left_out(&self) -> BTreeMap<Reason, usize> {
        let counts = [(Reason::Split, self.tally.split_lines), (Reason::TooShort, self.tally.skipped_lines)];
        counts.into_iter().filter(|&(_, count)| count > 0).collect()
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
