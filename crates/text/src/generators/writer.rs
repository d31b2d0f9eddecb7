//! Writing an example word by word, and naming its spans.

use std::{fmt::Display, ops::Range};

use interp::prompts::{ExampleKind, TextExample};

/// Puts a space between words.
pub(super) struct Writer(TextExample);

impl Writer {
    pub fn new() -> Self {
        Self(TextExample::whole(""))
    }

    /// Appends a word, or several, and returns their bytes.
    pub fn word(&mut self, word: impl Display) -> Range<usize> {
        let text = &mut self.0.text;
        text.extend((!text.is_empty()).then_some(' '));
        let start = text.len();
        *text += &word.to_string();
        start..text.len()
    }

    /// Adds a piece to a span.
    pub fn span(&mut self, name: &str, bytes: &Range<usize>) {
        self.0.spans.push((name.to_owned(), bytes.clone()));
    }

    /// Appends a word that is a piece of a span.
    pub fn named(&mut self, name: &str, word: impl Display) {
        let bytes = self.word(word);
        self.span(name, &bytes);
    }

    /// The words from here on are the answer.
    pub fn begin_answer(&mut self) {
        self.0.kind = ExampleKind::Answer { start: self.0.text.len() };
    }

    /// Ends the example with an answer of one word.
    pub fn answer(mut self, word: impl Display) -> TextExample {
        self.begin_answer();
        self.word(word);
        self.finish()
    }

    pub fn finish(self) -> TextExample {
        self.0
    }
}
