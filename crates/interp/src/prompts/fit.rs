//! Fitting a user's texts to a model: a long one is split, a short one is skipped, and both are counted.

use std::ops::{ControlFlow, Range};

use super::{
    ExampleKind, LeftOut, Masks, Reason, TextExample,
    example_tokens::Encoded,
    passages::{room, split_text, window},
};
use data::{Error, Result, error::usage, interrupt};
use hub::{Checkpoint, Message, blame};
use model::{Output, Prompt};

/// What a job does with its texts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextUse {
    /// The model answers each. It reads a prompt without its answer, and a conversation up to the next reply, or up to
    /// the end of an unfinished one. A text that is too long is left out, since no piece of it asks the same thing.
    Prompt,
    /// The model reads all of each. A text that is too long is split, unless it has an answer or spans.
    Read,
    /// As `Read`, but each must also have something to predict. A masked model's prompts have their masks.
    Scored,
}

/// A text, or a piece of one, as a model reads it.
#[derive(Clone, Debug)]
pub struct TextPrompt {
    /// The example or the piece, with its line.
    pub example: TextExample,
    /// The text that was tokenised. For a conversation that asks for a reply, it is the last message.
    pub text: String,
    pub second: Option<String>,
    pub prompt: Prompt,
    /// Each token's bytes in `text`. They are empty for a token that frames the text.
    pub offsets: Vec<Range<usize>>,
}

impl TextPrompt {
    /// The text for a caption: a conversation by its turns, and a text with its second sentence after `separator`.
    pub fn shown(&self, separator: &str) -> String {
        match (&self.example.kind, &self.second) {
            (ExampleKind::Chat(messages), _) => {
                Vec::from_iter(messages.iter().map(|turn| format!("{}: {}", turn.role, turn.content)))
                    .join("\n")
            }
            (_, Some(second)) => format!("{}{separator}{second}", self.text),
            _ => self.text.clone(),
        }
    }
}

type Each<'a> = dyn FnMut(TextPrompt) -> Result<ControlFlow<()>> + 'a;

pub(super) struct Fitter<'a> {
    checkpoint: &'a Checkpoint,
    source: &'a str,
    text_use: TextUse,
    limit: usize,
    left_out: LeftOut,
    has_prompts: bool,
    /// The numbers of the last text, and of the last that was split. The passages of a long line share a number.
    last: [usize; 2],
}

impl<'a> Fitter<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint,
        source: &'a str,
        text_use: TextUse,
        max_tokens: Option<usize>,
    ) -> Self {
        let limit = checkpoint.numbering.limit.min(max_tokens.unwrap_or(usize::MAX));
        Self {
            checkpoint,
            source,
            text_use,
            limit,
            left_out: LeftOut::default(),
            has_prompts: false,
            last: [0; 2],
        }
    }

    /// The `number`-th text as it is, or else an error.
    pub fn exactly(
        &mut self,
        example: &TextExample,
        number: usize,
        second: Option<&str>,
    ) -> Result<TextPrompt> {
        self.has_prompts = true;
        let name = example.name(number);
        self.whole(example, &name, second)?
            .ok_or_else(|| usage!("{name} has nothing to predict; lengthen it"))
    }

    /// Hands `each` the `number`-th text or its pieces, unless it is left out.
    pub fn add(
        &mut self,
        example: &TextExample,
        number: usize,
        each: &mut Each<'_>,
    ) -> Result<ControlFlow<()>> {
        interrupt::check()?;
        let (name, source) = (example.name(number), self.source);
        if std::mem::replace(&mut self.last[0], number) == number {
            self.count_as_split(number, &name);
        }
        let is_blank = !example.has_answer() && example.text.trim().is_empty();
        let found = match is_blank || example.text.len() > window(self.limit) {
            true => Ok(None),
            false => self.whole(example, &name, None),
        };
        let is_long = match found {
            Ok(Some(found)) if found.prompt.tokens.len() <= self.limit => {
                self.has_prompts = true;
                return each(found);
            }
            Ok(found) => found.is_some() || example.text.len() > window(self.limit),
            Err(error) => match self.length(example) {
                Ok(0) => false,
                Ok(length) if length > room(self.checkpoint, self.limit)? => true,
                _ => return Err(blame(source)(error)),
            },
        };
        if is_long && self.may_split(example) {
            self.count_as_split(number, &name);
            return self.split(example, &name, each);
        }
        self.left_out.add(if is_long { Reason::TooLong } else { Reason::TooShort }, &name);
        Ok(ControlFlow::Continue(()))
    }

    /// What was left out. It is an error if that is everything.
    pub fn finish(self) -> Result<LeftOut> {
        if self.has_prompts {
            return Ok(self.left_out);
        }
        let (counts, limit) = (self.left_out.warnings("it").join(" "), self.limit);
        Err(Error::file(
            self.source,
            format!("has nothing to measure; give texts of 2 to {limit} tokens. {counts}"),
        ))
    }

    /// `None` if the text is to be scored, and is too short for that.
    fn whole(&self, example: &TextExample, name: &str, second: Option<&str>) -> Result<Option<TextPrompt>> {
        let (checkpoint, text_use) = (self.checkpoint, self.text_use);
        let asks =
            |text: &str| Ok::<_, Error>((text.to_owned(), checkpoint.named_prompt(name, text, second)?));
        let has_reply =
            |messages: &[Message]| messages.len() > 1 && messages.last().is_some_and(Message::is_assistant);
        let (text, (prompt, offsets)): (String, Encoded) = match &example.kind {
            _ if text_use == TextUse::Scored && self.has_targets(example) => {
                example.require_target(name).map_err(Error::Usage)?;
                let Some(scored) = example.tokenize_if_long_enough(checkpoint, name, Masks::Fixed)? else {
                    return Ok(None);
                };
                (scored.text, (scored.prompt, scored.offsets))
            }
            ExampleKind::Chat(_) if second.is_some() => {
                return Err(usage!(
                    "{name} is a conversation, which has no place for a second sentence; leave that out"
                ));
            }
            ExampleKind::Chat(messages) if text_use == TextUse::Prompt || !has_reply(messages) => {
                let last = messages.last().map(|last| last.content.clone()).unwrap_or_default();
                let (prompt, offsets, _) = checkpoint.reply_prompt(name, messages)?;
                (last, (prompt, offsets))
            }
            ExampleKind::Answer { start } if text_use == TextUse::Prompt || *start == example.text.len() => {
                asks(example.prompt_and_answer().0)?
            }
            _ if second.is_some() => asks(&example.text)?,
            _ => example.unmasked(checkpoint, name)?,
        };
        Ok(Some(TextPrompt {
            example: example.clone(),
            text,
            second: second.map(String::from),
            prompt,
            offsets,
        }))
    }

    /// A classifier needs no targets, since it can be compared with its own predictions.
    fn has_targets(&self, example: &TextExample) -> bool {
        example.has_answer()
            || matches!(self.checkpoint.model.output(), Ok(Output::NextToken | Output::MaskedToken))
    }

    /// The number of tokens in an example that the model could not read, to tell whether its length is the reason.
    fn length(&self, example: &TextExample) -> Result<usize> {
        let (tokenizer, is_prompt) = (&self.checkpoint.tokenizer, self.text_use == TextUse::Prompt);
        let count = |text: &str| Ok(tokenizer.encode(text, false)?.len());
        match &example.kind {
            ExampleKind::Chat(messages) => {
                count(&tokenizer.chat_text(messages, !messages.last().is_some_and(Message::is_assistant))?)
            }
            ExampleKind::Answer { .. } if is_prompt => count(example.prompt_and_answer().0),
            ExampleKind::Answer { .. } if self.checkpoint.chat => self.length(&example.as_chat()),
            _ => {
                let (prompt, answer) = example.prompt_and_answer();
                Ok(count(&example.text)?.max(count(prompt)? + count(answer)?))
            }
        }
    }

    fn may_split(&self, example: &TextExample) -> bool {
        // A label is true of the whole text, and perhaps of no piece.
        let scores_label = matches!(example.kind, ExampleKind::Label(_))
            && self.text_use == TextUse::Scored
            && !self.has_targets(example);
        self.text_use != TextUse::Prompt && example.spans.is_empty() && !example.has_answer() && !scores_label
    }

    fn count_as_split(&mut self, number: usize, name: &str) {
        if std::mem::replace(&mut self.last[1], number) != number {
            self.left_out.add(Reason::Split, name);
        }
    }

    fn split(&mut self, example: &TextExample, name: &str, each: &mut Each<'_>) -> Result<ControlFlow<()>> {
        for bytes in split_text(self.checkpoint, &example.text, self.limit) {
            let text =
                example.text[bytes.map_err(|error| blame(format!("{}: {name}", self.source))(error))?].trim();
            if self.checkpoint.ids_of(text)?.is_empty() {
                continue;
            }
            let piece =
                TextExample { kind: example.kind.clone(), line: example.line, ..TextExample::whole(text) };
            if let Some(found) = self.whole(&piece, name, None).map_err(blame(self.source))? {
                self.has_prompts = true;
                if each(found)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            } else {
                self.left_out.add(Reason::TooShort, &format!("a piece of {name}"));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
