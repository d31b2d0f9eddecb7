//! The words and the labels of all experiences, for a model that is built to fit them.

use std::collections::{BTreeMap, HashMap};

use super::{ExampleSet, Experiences, division::composed};
use data::{Result, error::require};
use interp::prompts::{ExampleKind, TextExample, one_spelling};

const MAX_WORDS: usize = 200_000;
const MAX_LABELS: usize = 10_000;

/// Whole numbers come first, by value, so that the labels 0, 1, … are the classes of those numbers.
fn in_order(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut names = Vec::from_iter(names);
    names.sort_by_cached_key(|name| (name.parse().unwrap_or(u64::MAX), composed(name).into_owned()));
    names
}

impl Experiences {
    fn visit(&self, mut visit: impl FnMut(TextExample) -> Result<()>) -> Result<()> {
        let mut visit_set = |set: &ExampleSet| {
            set.iter().enumerate().try_for_each(|(index, example)| visit(example?).map_err(set.blame(index)))
        };
        self.iter().flat_map(|experience| [&experience.train, &experience.test]).try_for_each(&mut visit_set)
    }

    /// Every word of the training and test examples, in an order that does not depend on that of the rows.
    pub fn words(&self) -> Result<Vec<String>> {
        let mut words = HashMap::<String, String>::new();
        self.visit(|example| {
            for word in example.words() {
                let composed = composed(word);
                match words.get(&*composed) {
                    None => drop(words.insert(composed.into_owned(), word.to_owned())),
                    Some(first) => {
                        require!(
                            first == word,
                            "the accents of `{word}` are encoded differently in an earlier row, which would make two \
                             tokens of it; save all files in Unicode's form NFC"
                        );
                    }
                }
            }
            require!(
                words.len() <= MAX_WORDS,
                "there are more than {MAX_WORDS} different words by here, too many for one token each; set model.tokenizer, \
                 for example to \"hf:openai-community/gpt2\""
            );
            Ok(())
        })?;
        Ok(in_order(words.into_values()))
    }

    /// Every label of the training and test examples, in an order that does not depend on that of the rows.
    pub fn labels(&self) -> Result<Vec<String>> {
        let mut labels = BTreeMap::new();
        self.visit(|example| {
            let ExampleKind::Label(label) = example.kind else { return Ok(()) };
            let first = labels.entry(one_spelling(&label)).or_insert_with(|| label.clone());
            require!(
                *first == label,
                "the label `{label}` is spelled `{first}` in an earlier row; spell it alike, or rename one if they differ"
            );
            require!(labels.len() <= MAX_LABELS, "there are more than {MAX_LABELS} labels by here; is `label` the right column?");
            Ok(())
        })?;
        Ok(in_order(labels.into_values()))
    }
}
