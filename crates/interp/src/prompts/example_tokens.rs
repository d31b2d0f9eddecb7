//! From an example to a checkpoint's tokens, targets and spans. The checkpoint's head decides the loss.

use std::ops::Range;

use rand::seq::IndexedRandom;

use super::{ExampleKind, TextExample, answers::class};
use crate::observe::Spans;
use data::{
    Result,
    error::{require, usage},
    options::option,
    random::{Purpose, stable_hash, stream},
};
use hub::{Checkpoint, Message};
use model::{Output, Prompt};

/// The spans that every example has: its first token; its words outside any answer; the tokens that are predicted; and
/// the positions from which they are predicted. An example's own span of the same name takes their place.
pub const FREE_SPANS: [&str; 4] = ["first", "prompt", "answer", "last"];
/// The share of a text's tokens that are masked, as in BERT's training.
const MASKED: f64 = 0.15;

/// Which tokens of a text without an answer are masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Masks {
    /// The same text always has the same tokens masked.
    Fixed,
    /// Each training step masks other tokens.
    Drawn { seed: u64, step: u64 },
}

/// An example as one model reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenizedExample {
    pub prompt: Prompt,
    /// A token or a class for each of the prompt's read-outs.
    pub targets: Vec<u32>,
    pub spans: Spans,
    /// The text that was tokenised. For a conversation, the chat template wrote it.
    pub text: String,
    /// Each token's bytes in `text`. They are empty for a token that frames the text.
    pub offsets: Vec<Range<usize>>,
}

impl TokenizedExample {
    /// The tokens up to the position that predicts the first target, from which a decoder would write the answer.
    pub fn question(&self) -> Prompt {
        Prompt::new(self.prompt.tokens[..=self.prompt.readouts[0]].to_vec())
    }
}

/// A prompt, and each token's bytes in its text.
pub(super) type Encoded = (Prompt, Vec<Range<usize>>);

/// An example's text as the tokenizer gets it, with ranges of bytes in that text.
struct Written {
    text: String,
    answers: Vec<Range<usize>>,
    spans: Vec<(String, Range<usize>)>,
}

impl TextExample {
    /// A next-token model predicts the answer, or else every token after the first. A masked model has the answer masked,
    /// or else 15% of the tokens. A classifier predicts the label. Errors begin with `name`.
    pub fn tokenize(&self, checkpoint: &Checkpoint, name: &str, masks: Masks) -> Result<TokenizedExample> {
        self.tokenize_if_long_enough(checkpoint, name, masks)?.ok_or_else(|| match checkpoint.mask() {
            Some(_) => usage!("{name} has no known word to mask; remove it"),
            None => usage!("{name} has one token, so nothing to predict; lengthen or remove it"),
        })
    }

    /// [`Self::tokenize`], but `None` for a text that is too short to have a target.
    pub fn tokenize_if_long_enough(
        &self,
        checkpoint: &Checkpoint,
        name: &str,
        masks: Masks,
    ) -> Result<Option<TokenizedExample>> {
        if checkpoint.chat && matches!(self.kind, ExampleKind::Answer { .. }) {
            return self.as_chat().tokenize_if_long_enough(checkpoint, name, masks);
        }
        let output = checkpoint.model.output()?;
        require!(
            !self.has_answer() || matches!(output, Output::NextToken | Output::MaskedToken),
            "{name} has an answer, but {} is a classifier, which writes none; give `text` and `label` instead",
            checkpoint.source
        );
        let written = self.written(checkpoint, name)?;
        let (mut prompt, offsets) = self.encode(checkpoint, name, &written.text)?;
        // A token that reaches into an answer belongs to it.
        let answer = Vec::from_iter(written.answers.iter().flat_map(|bytes| tokens_in(bytes, &offsets)));
        require!(!self.has_answer() || !answer.is_empty(), "{name} has no token in its answer; give a word");
        let (predicted, targets) = match (output, &self.kind) {
            (Output::NextToken, _) => {
                let mut predicted = match self.has_answer() {
                    true => answer.clone(),
                    // A chat template's own words are the same for every text.
                    false if checkpoint.chat => tokens_in(&(0..usize::MAX), &offsets).collect(),
                    false => (0..offsets.len()).collect(),
                };
                predicted.retain(|&index| index > 0);
                prompt.readouts = predicted.iter().map(|index| index - 1).collect();
                let targets = predicted.iter().map(|&index| prompt.tokens[index]).collect();
                (predicted, targets)
            }
            (Output::MaskedToken, _) => {
                require!(
                    !self.has_answer() || prompt.readouts.is_empty(),
                    "{name} has a mask and an answer, but an answer follows its prompt; to fill a mask, use {}",
                    option("pairs")
                );
                let masked =
                    if self.has_answer() { answer.clone() } else { some_words(checkpoint, &prompt, masks) };
                (masked.clone(), mask_at(checkpoint, &mut prompt, masked)?)
            }
            (Output::SequenceLabel, ExampleKind::Label(label)) => {
                (Vec::new(), vec![class(checkpoint, label, &format!("{name} has the label"))?])
            }
            (Output::SequenceLabel, _) => {
                return Err(usage!(
                    "{name} has no `label`, which a classifier needs; fill it in, or remove the row"
                ));
            }
            _ => {
                return Err(usage!(
                    "{name} cannot be scored on a {output}, which {} gives",
                    checkpoint.source
                ));
            }
        };
        let mut spans = Spans::new();
        for (span, bytes) in &written.spans {
            let tokens = Vec::from_iter(tokens_in(bytes, &offsets));
            require!(!tokens.is_empty(), "{name} has no token in its span `{span}`; name a word of the text");
            spans.entry(span.clone()).or_default().push(tokens);
        }
        let is_prompt = |index: &usize| answer.binary_search(index).is_err();
        let words = tokens_in(&(0..written.answers.last().map_or(usize::MAX, |last| last.start)), &offsets);
        let free = [vec![0], words.filter(is_prompt).collect(), predicted, prompt.readouts.clone()];
        for (span, tokens) in FREE_SPANS.into_iter().zip(free).filter(|(_, tokens)| !tokens.is_empty()) {
            spans.entry(span.to_owned()).or_insert(vec![tokens]);
        }
        Ok((!targets.is_empty()).then_some(TokenizedExample {
            prompt,
            targets,
            spans,
            text: written.text,
            offsets,
        }))
    }

    /// The text that is tokenised, and the whole example with nothing masked.
    pub(super) fn unmasked(&self, checkpoint: &Checkpoint, name: &str) -> Result<(String, Encoded)> {
        if checkpoint.chat && matches!(self.kind, ExampleKind::Answer { .. }) {
            return self.as_chat().unmasked(checkpoint, name);
        }
        let text = self.written(checkpoint, name)?.text;
        self.encode(checkpoint, name, &text).map(|encoded| (text, encoded))
    }

    fn encode(&self, checkpoint: &Checkpoint, name: &str, written: &str) -> Result<Encoded> {
        match self.kind {
            ExampleKind::Chat(_) => checkpoint.chat_prompt(name, written),
            _ => checkpoint.named_prompt(name, written, None),
        }
    }

    fn written(&self, checkpoint: &Checkpoint, name: &str) -> Result<Written> {
        let mut written = Written { text: self.text.clone(), answers: Vec::new(), spans: self.spans.clone() };
        match self.kind {
            ExampleKind::Whole | ExampleKind::Label(_) => {}
            ExampleKind::Answer { start } => {
                let (prompt, answer) = self.prompt_and_answer();
                let is_spaced =
                    prompt.ends_with(char::is_whitespace) || answer.starts_with(char::is_whitespace);
                // A tokenizer of whole words would take "=" and "3" for the one word "=3".
                if checkpoint.tokenizer.is_of_spaced_words() && !is_spaced {
                    written.text.insert(start, ' ');
                    written.spans = self.spans_around_insertion(start);
                }
                written.answers.push(start..written.text.len());
            }
            ExampleKind::Chat(ref messages) => {
                let chat = checkpoint
                    .conversation(messages)
                    .map_err(|error| usage!("{name} has `messages`, but {error}"))?;
                for (span, bytes) in &mut written.spans {
                    *bytes = in_conversation(bytes, messages, &chat.text, &chat.contents).ok_or_else(|| {
                        usage!("{name} has the span `{span}`, which the chat template changes; name words within one message")
                    })?;
                }
                (written.text, written.answers) = (chat.text, chat.replies);
            }
        }
        Ok(written)
    }
}

/// The tokens that overlap a range of bytes, and any between them.
pub(crate) fn tokens_in(bytes: &Range<usize>, offsets: &[Range<usize>]) -> Range<usize> {
    let overlaps = |token: &Range<usize>| token.start < bytes.end && bytes.start < token.end;
    let ends = offsets.iter().position(overlaps).zip(offsets.iter().rposition(overlaps));
    ends.map_or(0..0, |(first, last)| first..last + 1)
}

/// Moves a range from an example's text to the text of the chat template, which may have trimmed each message.
fn in_conversation(
    bytes: &Range<usize>,
    messages: &[Message],
    text: &str,
    contents: &[Option<Range<usize>>],
) -> Option<Range<usize>> {
    let mut message_start = 0;
    for (message, content) in messages.iter().zip(contents) {
        if bytes.end <= message_start + message.content.len() {
            let content = content.clone()?;
            let trimmed = message.content.find(&text[content.clone()])?;
            let start = content.start + bytes.start.checked_sub(message_start + trimmed)?;
            return Some(start..content.end.min(start + bytes.len()));
        }
        message_start += message.content.len() + 1;
    }
    None
}

/// The tokens to mask in a text without an answer.
fn some_words(checkpoint: &Checkpoint, prompt: &Prompt, masks: Masks) -> Vec<usize> {
    let words = Vec::from_iter(
        (0..prompt.tokens.len()).filter(|&index| !checkpoint.tokenizer.is_special(prompt.tokens[index])),
    );
    let text = stable_hash(prompt.tokens.iter().map(|&id| u64::from(id)));
    let mut random = match masks {
        Masks::Fixed => stream(text, Purpose::Masks, [0, 0]),
        Masks::Drawn { seed, step } => stream(seed, Purpose::TrainingMasks, [text, step]),
    };
    let count = ((MASKED * words.len() as f64).round() as usize).max(1);
    let mut places = Vec::from_iter(words.sample(&mut random, count).copied());
    places.sort_unstable();
    places
}

/// Masks these tokens, and returns what they were.
fn mask_at(checkpoint: &Checkpoint, prompt: &mut Prompt, places: Vec<usize>) -> Result<Vec<u32>> {
    let mask = checkpoint
        .tokenizer
        .mask_id()
        .ok_or_else(|| usage!("the tokenizer has no mask token; use the model's own"))?;
    prompt.readouts = places;
    Ok(prompt.readouts.iter().map(|&index| std::mem::replace(&mut prompt.tokens[index], mask)).collect())
}
