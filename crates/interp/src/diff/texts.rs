//! An evaluation set from texts, and the check that two checkpoints turn those texts into the same tokens.

use super::eval_set::{EvalSet, Example, Target};
use crate::prompts::{ExampleKind, Masks, TextExample, TextPairs};
use data::{
    Result,
    error::{require, usage},
};
use hub::{Checkpoint, MAX_TEXTS, blame};
use model::{NoHook, Output, Prompts, convert::to_vec};

impl EvalSet {
    /// Each text is scored as [`TextExample::tokenize`] says. Unless every text has a label, a classifier is scored by the
    /// KL divergence from the predictions of this checkpoint.
    pub fn of_texts(checkpoint: &Checkpoint, source: &str, texts: &[TextExample]) -> Result<Self> {
        require!((1..=MAX_TEXTS).contains(&texts.len()), "give 1 to {MAX_TEXTS} texts, not {}", texts.len());
        let output = checkpoint.model.output()?;
        let has_whole_texts = texts.iter().any(|text| !text.has_answer());
        let has_labels = texts.iter().all(|text| matches!(text.kind, ExampleKind::Label(_)));
        let measure = match output {
            _ if !has_whole_texts => Some("loss on the answers"),
            Output::NextToken => Some("next-token loss"),
            Output::MaskedToken => Some("masked-token loss"),
            Output::SequenceLabel if has_labels => Some("loss on the labels"),
            _ => None,
        };
        let example = |(text, number): (&TextExample, usize)| {
            let (name, subject) = (text.name(number), text.subject());
            if measure.is_none() && !text.has_answer() {
                let (prompt, _) = checkpoint.named_prompt(&name, &text.text, None)?;
                let logits = checkpoint
                    .model
                    .forward(&checkpoint.model.input(&Prompts::new([&prompt]))?, &mut NoHook)?;
                let target = Target::Distribution(to_vec(&logits.f_log_softmax(-1, None)?)?);
                return Ok(Example {
                    number,
                    name: text.text.clone(),
                    prompt,
                    target,
                    answer: None,
                    subject,
                });
            }
            let tokenized = text.tokenize(checkpoint, &name, Masks::Fixed)?;
            let answer =
                (text.has_answer() || output == Output::SequenceLabel).then_some(0..tokenized.targets.len());
            let target = Target::Classes(tokenized.targets);
            Ok(Example { number, name: tokenized.text, prompt: tokenized.prompt, target, answer, subject })
        };
        let examples = texts.iter().zip(1..).map(example).collect::<Result<_>>().map_err(blame(source))?;
        let measure =
            measure.map_or_else(|| format!("KL from the labels of {}", checkpoint.source), String::from);
        let has_whole_texts = has_whole_texts && output == Output::NextToken;
        Ok(Self { has_whole_texts, ..Self::new(source.to_owned(), measure, examples) }.without_repeats())
    }
}

/// Refuses a later checkpoint whose ids stand for other tokens, or that tokenizes any of the texts differently.
pub fn check_same_tokens<'a>(
    checkpoint: &Checkpoint,
    later: &Checkpoint,
    texts: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    let differs = |&id: &u32| {
        // Unused special tokens are often renamed.
        let [old, new] = [checkpoint, later]
            .map(|model| model.tokenizer.token(id).filter(|_| !model.tokenizer.is_special(id)));
        old.zip(new).is_some_and(|(old, new)| old != new)
    };
    if let Some(id) = (0..checkpoint.model.embedding.tokens.size()[0] as u32).find(differs) {
        return Err(usage!(
            "the tokenizers differ: id {id} is {:?} in {} and {:?} in {}; compare models that share a vocabulary",
            checkpoint.tokens(&[id])[0],
            checkpoint.source,
            later.tokens(&[id])[0],
            later.source
        ));
    }
    for text in texts {
        let [old, new] = [checkpoint, later].map(|model| model.tokenizer.encode(text, false));
        require!(
            old?.get_ids() == new?.get_ids(),
            "the tokenizers of {} and {} give different ids for {:?}; if it holds a new token, move it to the new skill's file",
            checkpoint.source,
            later.source,
            String::from_iter(text.chars().take(80))
        );
    }
    Ok(())
}

impl TextPairs {
    /// Each clean prompt, and each answer.
    pub fn clean_texts(&self) -> impl Iterator<Item = &str> {
        self.pairs
            .iter()
            .flat_map(|pair| pair.prompts[..1].iter().chain(pair.answers.iter().flatten()))
            .map(String::as_str)
    }
}

#[test]
fn the_wordings_of_one_fact_stay_in_one_half() {
    let wordings = [("Ann is from", 0..3), ("Home of Ann:", 8..11), ("Bob is from", 0..3)];
    let texts = wordings.map(|(prompt, name)| TextExample {
        spans: vec![("subject".into(), name)],
        ..TextExample::answered(prompt, " Rome")
    });
    let example = |(text, token): (&TextExample, u32)| Example {
        number: token as usize,
        name: String::new(),
        prompt: model::Prompt::new(vec![token]),
        target: Target::Classes(vec![7]),
        answer: Some(0..1),
        subject: text.subject(),
    };
    for first in 1..10 {
        let examples = texts.iter().zip(first..).map(example).collect();
        let mut halves = EvalSet::new(String::new(), String::new(), examples).halves();
        halves.sort();
        assert_eq!(halves, [vec![0, 1], vec![2]]);
    }
}
