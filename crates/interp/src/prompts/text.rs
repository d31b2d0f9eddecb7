//! Pairs as text, before any model has tokenised them.

use std::{collections::HashMap, ops::Range};

use super::cells::column_name;
use data::{
    Error, Result,
    text_file::columns::{advice, listed},
};
use hub::Message;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextPair {
    /// The pair's name in messages.
    pub row: String,
    /// The clean prompt, and the corrupted one or an empty text. Of a conversation, this is the last message.
    pub prompts: [String; 2],
    /// The messages of each prompt that is a conversation.
    pub conversations: [Vec<Message>; 2],
    /// The second sentence of each, for a model that reads two.
    pub second_sentences: Option<[String; 2]>,
    /// The correct alternatives, and the incorrect ones if there are any.
    pub answers: [Vec<String>; 2],
    /// For each of those lists, whether it holds the digits of token ids.
    pub are_ids: [bool; 2],
    /// Named ranges of bytes in the clean prompt.
    pub spans: Vec<(String, Range<usize>)>,
    /// Those of the spans that the row also names in the corrupted prompt.
    pub corrupted_spans: Vec<(String, Range<usize>)>,
    /// The row's other cells by column, as text.
    pub columns: Vec<(String, String)>,
}

/// Clean and corrupted prompts with their answers, from [a file](TextPairs::read) or a [task](super::Task).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextPairs {
    pub source: String,
    /// At least one. Either all or none have a corrupted prompt, and likewise an incorrect answer.
    pub pairs: Vec<TextPair>,
}

impl TextPairs {
    pub const MAX_PAIRS: usize = 100_000;

    /// Keeps only the first `count` pairs, and at least one.
    pub fn truncate(&mut self, count: usize) {
        self.pairs.truncate(count.max(1));
    }

    pub fn has_corrupted(&self) -> bool {
        !self.pairs[0].prompts[1].is_empty()
    }

    pub fn has_incorrect(&self) -> bool {
        !self.pairs[0].answers[1].is_empty()
    }

    fn other_columns(&self) -> Vec<String> {
        self.pairs[0].columns.iter().map(|(name, _)| name.clone()).collect()
    }

    /// For a message about a column that the pairs lack: the file's other columns, and how to map one.
    pub fn advice(&self, column: &str) -> Option<String> {
        Some(self.other_columns()).filter(|names| !names.is_empty()).map(|names| advice(column, &names))
    }

    /// Each pair's cell in one of the file's other columns, without the space around it.
    pub fn column(&self, typed: &str) -> Result<Vec<String>> {
        let name = column_name(typed);
        let cell = |pair: &TextPair| {
            let found = pair.columns.iter().find(|(own, _)| *own == name).map(|(_, cell)| cell.trim());
            found.filter(|cell| !cell.is_empty()).map(String::from).ok_or_else(|| {
                let others = listed(&self.other_columns());
                let problem = format!(
                    "{} has no `{typed}`; the columns besides prompts and answers are {others}",
                    pair.row
                );
                Error::file(&self.source, problem)
            })
        };
        self.pairs.iter().map(cell).collect()
    }

    /// The spans that any pair names. If all name the same ones, they keep the first pair's order. Otherwise they are in
    /// reading order: by how far into its prompt each begins, on average.
    pub fn span_names(&self) -> Vec<String> {
        let (mut names, mut starts) = (Vec::new(), HashMap::<&str, (f64, usize)>::new());
        for pair in &self.pairs {
            for (name, bytes) in &pair.spans {
                let (sum, count) = starts.entry(name).or_default();
                names.extend((*count == 0).then(|| name.clone()));
                (*sum, *count) = (*sum + bytes.start as f64 / pair.prompts[0].len() as f64, *count + 1);
            }
        }
        if starts.values().any(|&(_, count)| count < self.pairs.len()) {
            let start = |name: &str| starts[name].0 / starts[name].1 as f64;
            names.sort_by(|a, b| start(a).total_cmp(&start(b)));
        }
        names
    }
}
