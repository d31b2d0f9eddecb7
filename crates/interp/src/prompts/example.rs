//! One example of text, and which part of it a model must predict.

use std::ops::Range;

use unicode_normalization_alignments::UnicodeNormalization;

use data::random::stable_hash;
use hub::Message;

/// What is predicted of an example.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExampleKind {
    /// Every token.
    Whole,
    /// The answer, which runs from this byte to the end of the text.
    Answer { start: usize },
    /// A classifier predicts the label. A language model predicts every token.
    Label(String),
    /// The assistant's turns. The example's text holds each message's content, followed by a line end.
    Chat(Vec<Message>),
}

/// What the spellings of one label have in common.
///
/// Spreadsheets write 1 as 1.0 in some rows. People vary the letter case and the letters' width, and add a full stop.
pub fn one_spelling(label: &str) -> String {
    let label = String::from_iter(label.nfkc().map(|(letter, _)| letter)).to_lowercase();
    let word = label.strip_suffix('.').filter(|word| word.ends_with(char::is_alphanumeric)).unwrap_or(&label);
    word.parse::<f64>().map_or_else(|_| word.to_owned(), |number| number.to_string())
}

/// A text to train on or to score, before any model has tokenised it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextExample {
    pub text: String,
    pub kind: ExampleKind,
    /// Named ranges of bytes in the text. Ranges that share a name are the pieces of one span.
    pub spans: Vec<(String, Range<usize>)>,
    /// The line on which it begins, if it was read from a file for measuring.
    pub line: Option<usize>,
    /// A probe keeps the examples of one group in one split.
    pub group: Option<String>,
}

impl TextExample {
    /// A text that is scored as a whole.
    pub fn whole(text: impl Into<String>) -> Self {
        Self { text: text.into(), kind: ExampleKind::Whole, spans: Vec::new(), line: None, group: None }
    }

    /// What messages call the example, if it is the `number`-th of those given.
    pub fn name(&self, number: usize) -> String {
        self.line.map_or_else(|| format!("text {number}"), |line| format!("line {line}"))
    }

    /// A hash of whom the example is about, if it has a span `subject` or `person`.
    pub(crate) fn subject(&self) -> Option<u64> {
        let (_, bytes) = self.spans.iter().find(|(name, _)| name == "subject" || name == "person")?;
        Some(stable_hash(self.text.get(bytes.clone())?.trim().bytes().map(u64::from)))
    }

    /// An answer that directly follows its prompt; no space is put between them.
    pub fn answered(prompt: &str, answer: &str) -> Self {
        Self { kind: ExampleKind::Answer { start: prompt.len() }, ..Self::whole([prompt, answer].concat()) }
    }

    pub fn labelled(text: impl Into<String>, label: impl Into<String>) -> Self {
        Self { kind: ExampleKind::Label(label.into()), ..Self::whole(text) }
    }

    pub fn chat(messages: Vec<Message>) -> Self {
        let text = String::from_iter(messages.iter().flat_map(|message| [&message.content, "\n"]));
        Self { kind: ExampleKind::Chat(messages), ..Self::whole(text) }
    }

    /// A prompt and its answer as the user's message and the assistant's reply. Any other example stays as it is.
    #[must_use]
    pub fn as_chat(&self) -> Self {
        let ExampleKind::Answer { start } = self.kind else { return self.clone() };
        let (prompt, answer) = self.prompt_and_answer();
        let messages = vec![Message::user(prompt), Message::new("assistant", answer)];
        Self { spans: self.spans_around_insertion(start), line: self.line, ..Self::chat(messages) }
    }

    /// The spans once a byte is put in before the byte `at`.
    pub(super) fn spans_around_insertion(&self, at: usize) -> Vec<(String, Range<usize>)> {
        let moved = |(name, bytes): &(String, Range<usize>)| {
            (
                name.clone(),
                bytes.start + usize::from(bytes.start >= at)..bytes.end + usize::from(bytes.end > at),
            )
        };
        self.spans.iter().map(moved).collect()
    }

    /// Whether only an answer or an assistant's turns are predicted.
    pub fn has_answer(&self) -> bool {
        matches!(self.kind, ExampleKind::Answer { .. } | ExampleKind::Chat(_))
    }

    /// The text before the answer, and the answer. The second is empty unless the kind is [`ExampleKind::Answer`].
    pub fn prompt_and_answer(&self) -> (&str, &str) {
        match self.kind {
            ExampleKind::Answer { start } => self.text.split_at(start),
            _ => (&self.text, ""),
        }
    }

    /// The words between spaces. An answer always begins a new word.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        let (prompt, answer) = self.prompt_and_answer();
        prompt.split_whitespace().chain(answer.split_whitespace())
    }

    /// Whether the answer begins with a word that touches a prompt of spaced words, as in `born inParis`.
    pub fn lacks_space(&self) -> bool {
        let (prompt, answer) = self.prompt_and_answer();
        // Scripts without letter case, such as Chinese, often have no spaces.
        let begins_word =
            |letter: char| letter.is_lowercase() || letter.is_uppercase() || letter.is_ascii_digit();
        answer.starts_with(begins_word) && prompt.contains(' ') && !prompt.ends_with(char::is_whitespace)
    }
}
