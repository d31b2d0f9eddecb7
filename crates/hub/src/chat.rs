//! A conversation as a model's chat template writes it, and where the assistant's replies stand in that text.

use std::{borrow::Cow, ops::Range};

use crate::Checkpoint;
use data::{
    Result,
    error::{require, usage},
};
use model::Prompt;

/// Stands on both sides of a message's number, in place of its content. It is a private-use letter.
const MARK: char = '\u{e000}';

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Usually `system`, `user` or `assistant`.
    pub role: String,
    pub content: String,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.to_owned(), content: content.to_owned() }
    }

    pub fn user(content: &str) -> Self {
        Self::new("user", content)
    }

    pub fn is_assistant(&self) -> bool {
        self.role == "assistant"
    }
}

/// A conversation as one text. The ranges are bytes of that text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conversation {
    pub text: String,
    /// Each message's content, unless the template leaves the message out.
    pub contents: Vec<Option<Range<usize>>>,
    /// What the model itself writes in each of the assistant's turns, up to and including the token that ends the turn.
    pub replies: Vec<Range<usize>>,
}

impl Checkpoint {
    /// The prompt after which the model writes its reply, with each token's bytes in the last message. Those are
    /// empty for a token outside that message. If the last message is the assistant's, the model continues it, as
    /// with `continue_final_message` in `transformers`. The string is the template's text. Errors begin with `name`.
    pub fn reply_prompt(
        &self,
        name: &str,
        messages: &[Message],
    ) -> Result<(Prompt, Vec<Range<usize>>, String)> {
        let last = messages.last().filter(|last| !last.content.trim().is_empty());
        let last = last.ok_or_else(|| usage!("{name} is empty; give some words"))?;
        let (text, content) = self.request(messages).map_err(|error| usage!("{name}: {error}"))?;
        let (prompt, offsets) = self.chat_prompt(name, &text)?;
        let trimmed = last.content.find(&text[content.clone()]).unwrap_or(0);
        let in_message = |token: Range<usize>| {
            let (start, end) = (token.start.max(content.start), token.end.min(content.end));
            if start < end { start - content.start + trimmed..end - content.start + trimmed } else { 0..0 }
        };
        Ok((prompt, offsets.into_iter().map(in_message).collect(), text))
    }

    /// The text that an answer follows: a prompt as it was typed, or for chat, with the template's words.
    pub fn before_answer<'a>(&self, prompt: &'a str) -> Result<Cow<'a, str>> {
        Ok(if self.chat { self.request(&[Message::user(prompt)])?.0.into() } else { prompt.into() })
    }

    /// The text that asks for a reply, and the bytes of the last message in it.
    pub fn request(&self, messages: &[Message]) -> Result<(String, Range<usize>)> {
        let Some((last, earlier)) = messages.split_last() else { return Ok(Default::default()) };
        let mut text = self.tokenizer.chat_text(messages, !last.is_assistant())?;
        let marked = [earlier, &[Message::new(&last.role, &MARK.to_string())]].concat();
        let outline = self.tokenizer.chat_text(&marked, !last.is_assistant())?;
        let content = outline.rsplit_once(MARK).and_then(|(before, after)| {
            let content = text.strip_prefix(before)?.strip_suffix(after)?;
            last.content.contains(content).then(|| before.len()..before.len() + content.len())
        });
        let content = content.ok_or_else(|| {
            usage!("the chat template rewrites the last message, or leaves it out; give plain text instead")
        })?;
        if last.is_assistant() {
            text.truncate(content.end);
        }
        Ok((text, content))
    }

    /// The special token with which the template ends the assistant's turn.
    pub fn end_of_turn(&self) -> Result<Option<u32>> {
        let messages = ["user", "assistant"].map(|role| Message::new(role, &MARK.to_string()));
        let text = self.tokenizer.chat_text(&messages, false)?;
        let closing = self.ids_of(text.rsplit(MARK).next().unwrap_or_default())?;
        Ok(closing.into_iter().find(|&id| self.tokenizer.is_special(id)))
    }

    /// The text of `apply_chat_template`. If the template puts nothing after the last reply, the end-of-text token
    /// follows it, since the model could not otherwise learn to stop.
    pub fn conversation(&self, messages: &[Message]) -> Result<Conversation> {
        let tokenizer = &self.tokenizer;
        let last_reply = messages.iter().rposition(Message::is_assistant).filter(|&index| index > 0);
        let last_reply = last_reply.ok_or_else(|| usage!("the assistant never replies; add a reply"))?;
        let mut text = tokenizer.chat_text(messages, false)?;
        // A content may also occur in the template's own words, so those are found by rendering numbers in its place.
        let numbered = |(message, index): (&Message, usize)| Message {
            role: message.role.clone(),
            content: format!("{MARK}{index}{MARK}"),
        };
        let numbered = Vec::from_iter(messages.iter().zip(0..).map(numbered));
        let ending = |count: usize, asks_for_reply: bool| -> Result<String> {
            let text = tokenizer.chat_text(&numbered[..count], asks_for_reply)?;
            Ok(text.rsplit(MARK).next().unwrap_or_default().to_owned())
        };
        let (opening, closing) = (ending(last_reply, true)?, ending(last_reply + 1, false)?);
        let closing = self.to_first_special_token(&closing)?;

        let outline = tokenizer.chat_text(&numbered, false)?;
        let parts = Vec::from_iter(outline.split(MARK));
        let (mut contents, mut replies) = (vec![None; messages.len()], Vec::new());
        let rewritten = || {
            usage!(
                "the chat template rewrites a message, so its replies cannot be found; give the template's text as \
                 `prompt` and `answer` instead"
            )
        };
        let mut frame_start = 0;
        for window in parts.windows(3).step_by(2) {
            let [before, number, after] = [window[0], window[1], window[2]];
            let index =
                number.parse().ok().filter(|&index: &usize| index < messages.len()).ok_or_else(rewritten)?;
            let (message, start) = (&messages[index], frame_start + before.len());
            let rest = text[frame_start..].strip_prefix(before).ok_or_else(rewritten)?;
            let whole = message.content.as_str();
            let content = [whole, whole.trim(), whole.trim_start(), whole.trim_end()]
                .into_iter()
                .find(|content| rest.strip_prefix(content).is_some_and(|rest| rest.starts_with(after)));
            let end = start + content.ok_or_else(rewritten)?.len();
            if message.is_assistant() && index > 0 {
                let first = if before.starts_with(&opening) { frame_start + opening.len() } else { start };
                replies.push(first..end + if after.starts_with(closing) { closing.len() } else { 0 });
            }
            (contents[index], frame_start) = (Some(start..end), end);
        }
        let Some(last) = replies.last_mut() else { return Err(rewritten()) };
        if closing.is_empty() && last.end == text.len() {
            let end_token = tokenizer.end_id().and_then(|id| tokenizer.token(id));
            require!(
                end_token.is_some(),
                "the chat template does not end a reply; set eos_token in tokenizer_config.json"
            );
            text.extend(end_token);
            last.end = text.len();
        }
        Ok(Conversation { text, contents, replies })
    }

    /// Generation stops at the token that ends a turn, so what a template writes after that is not the model's to learn.
    fn to_first_special_token<'a>(&self, closing: &'a str) -> Result<&'a str> {
        let encoded = self.tokenizer.encode(closing, false)?;
        let mut tokens = encoded.get_ids().iter().zip(encoded.get_offsets());
        let special = tokens.find(|&(&id, _)| self.tokenizer.is_special(id));
        Ok(special.and_then(|(_, &(_, end))| closing.get(..end)).unwrap_or(closing))
    }
}
