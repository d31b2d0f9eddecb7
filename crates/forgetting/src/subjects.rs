//! Whom the examples are about. Two wordings of one fact are one piece of evidence, and learning one in order to be
//! tested on the other would be no test.

use std::collections::HashMap;

use data::random::stable_hash;
use interp::{diff::Example, prompts::TextExample};

/// A hash of each example's subject, by the example's number.
#[derive(Clone, Debug, Default)]
pub struct Subjects(HashMap<usize, u64>);

impl Subjects {
    /// Reads the span `subject` or `person` of the texts that were given to [`interp::diff::EvalSet::of_texts`].
    pub fn of(texts: &[TextExample]) -> Self {
        let subject = |(text, number): (&TextExample, usize)| {
            let (_, bytes) = text.spans.iter().find(|(name, _)| name == "subject" || name == "person")?;
            Some((number, stable_hash(text.text[bytes.clone()].trim().bytes().map(u64::from))))
        };
        Self(texts.iter().zip(1..).filter_map(subject).collect())
    }

    /// An example without a subject is known by its tokens.
    pub(crate) fn key(&self, example: &Example) -> u64 {
        let of_tokens = || stable_hash(example.prompt.slots().flatten().map(|&id| u64::from(id)));
        self.0.get(&example.number).copied().unwrap_or_else(of_tokens)
    }
}

#[test]
fn the_wordings_of_one_fact_are_one_group() {
    use interp::diff::{EvalSet, Scores, Target};

    let texts =
        [("Ann is from", 0..3), ("Home of Ann:", 8..11), ("Bob is from", 0..3)].map(|(prompt, name)| {
            TextExample { spans: vec![("subject".into(), name)], ..TextExample::answered(prompt, " Rome") }
        });
    let example = |number: usize| Example {
        number,
        name: String::new(),
        prompt: model::Prompt::new(vec![number as u32]),
        target: Target::Classes(vec![7]),
        answer: Some(0..1),
    };
    let eval_set = EvalSet::new(String::new(), String::new(), (1..=3).map(example).collect());
    let groups = |subjects| crate::exam::Exam::new(&eval_set, &subjects, [&Scores::default(); 2]).groups;
    let [named, unnamed] = [Subjects::of(&texts), Subjects::default()].map(groups);
    assert!(named[0] == named[1] && named[0] != named[2] && unnamed[0] != unnamed[1]);
}
