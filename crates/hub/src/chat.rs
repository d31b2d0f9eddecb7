//! A conversation as a model's chat template writes it, and where the assistant's replies stand in that text.

use std::ops::Range;

use crate::Checkpoint;
use data::{
    Result,
    error::{require, usage},
};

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
