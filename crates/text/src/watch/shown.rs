//! The examples of one test set as a page shows them.

use crate::Experience;
use data::Result;
use figure::viewer::{Input, InputSet};
use hub::Checkpoint;
use interp::{
    observe::{PatternCapture, Spans},
    prompts::{FREE_SPANS, Masks, TextExample},
};
use model::Prompt;

/// The letters of an example's text that a page holds.
const QUOTED: usize = 400;

pub(super) struct ShownSet {
    pub name: String,
    pub prompts: Vec<Prompt>,
    examples: Vec<TextExample>,
    spans: Vec<Spans>,
    /// Each has at most the tokens that a capture keeps.
    inputs: Vec<Input>,
}

impl ShownSet {
    pub fn of(experience: &Experience, checkpoint: &Checkpoint, count: usize) -> Result<Self> {
        let examples = experience.test.sample(count).into_iter().map(|index| experience.test.example(index));
        Self::tokenized(&experience.name, examples.collect::<Result<_>>()?, checkpoint)
    }

    fn tokenized(name: &str, examples: Vec<TextExample>, checkpoint: &Checkpoint) -> Result<Self> {
        let window = PatternCapture::window(checkpoint.model.layers(), checkpoint.model.heads());
        let (mut prompts, mut spans, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
        for example in &examples {
            let example = example.tokenize(checkpoint, "a test example", Masks::Fixed)?;
            let ids = &example.prompt.tokens[..example.prompt.tokens.len().min(window)];
            let text = example.text.chars().take(QUOTED).collect();
            inputs.push(Input {
                text,
                labels: checkpoint.labels(ids),
                special: checkpoint.special(ids),
                places: None,
            });
            prompts.push(example.prompt);
            spans.push(example.spans);
        }
        Ok(Self { name: name.to_owned(), prompts, examples, spans, inputs })
    }

    /// Takes the examples of another run's set of this name, if they are others and the checkpoint can read them.
    /// Returns whether it did.
    pub fn borrow_from(&mut self, others: &[Self], checkpoint: &Checkpoint) -> bool {
        let lender = others.iter().find(|other| other.name == self.name && other.examples != self.examples);
        let borrowed =
            lender.and_then(|lender| Self::tokenized(&self.name, lender.examples.clone(), checkpoint).ok());
        borrowed.map(|borrowed| *self = borrowed).is_some()
    }

    /// The tokens that are shown of the example at an index.
    pub fn length(&self, input: usize) -> usize {
        self.inputs[input].labels.len()
    }

    /// The length to which any of the first examples is cut.
    pub fn cut_at(&self, inputs: usize) -> Option<usize> {
        (0..inputs)
            .find(|&input| self.length(input) < self.prompts[input].tokens.len())
            .map(|input| self.length(input))
    }

    /// For each example, the cells of one head's pattern, and the most bytes that its words take in a page.
    pub fn sizes(&self) -> Vec<(usize, usize)> {
        // An escaped character takes six bytes, and the labels of a mean take as much again.
        let words = |input: &Input| {
            100 + 6 * input.text.len() + input.labels.iter().map(|label| 12 * label.len() + 20).sum::<usize>()
        };
        self.inputs.iter().map(|input| (input.labels.len().pow(2), words(input))).collect()
    }

    /// The labels for a mean over the first examples, if they have one length: the token that all have at a position,
    /// or else the span that holds it in all.
    pub fn mean_labels(&self, inputs: usize) -> Option<Vec<String>> {
        let (shown, spans) = (&self.inputs[..inputs], &self.spans[..inputs]);
        let label = |(position, label): (usize, &String)| {
            if shown.iter().all(|input| input.labels[position] == *label) {
                return label.clone();
            }
            let holds = |name: &&String| {
                spans.iter().all(|spans| {
                    spans.get(*name).is_some_and(|span| span.iter().flatten().any(|&at| at == position))
                })
            };
            let own =
                spans[0].keys().filter(|name| !FREE_SPANS.contains(&name.as_str()) || *name == "answer");
            format!("<{}>", own.into_iter().find(holds).map_or("varies", String::as_str))
        };
        let is_even = shown.iter().all(|input| input.labels.len() == shown[0].labels.len());
        is_even.then(|| shown[0].labels.iter().enumerate().map(label).collect())
    }

    /// The first examples, with no attention yet.
    pub fn for_page(&self, inputs: usize) -> InputSet {
        InputSet {
            name: Some(self.name.clone()),
            inputs: self.inputs[..inputs].to_vec(),
            attention: Vec::new(),
        }
    }
}
