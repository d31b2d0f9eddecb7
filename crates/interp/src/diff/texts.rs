//! An evaluation set from texts, and the check that two checkpoints turn those texts into the same tokens.

use std::ops::Range;

use rand::seq::IndexedRandom;

use super::{
    TextExample,
    eval_set::{EvalSet, Example, Target},
};
use crate::prompts::TextPairs;
use data::{
    Result,
    error::{require, usage},
    options::option,
    random::{Purpose, stable_hash, stream},
};
use hub::{Checkpoint, MAX_TEXTS, blame};
use model::{NoHook, Output, Prompt, Prompts, convert::to_vec};

/// The share of a text's tokens that are masked, as in BERT's training.
const MASKED: f64 = 0.15;

impl EvalSet {
    /// A language model is scored on each next token, or on 15% of the tokens, masked. Where a text has an answer, only the
    /// answer's tokens are scored. A classifier has no labels here, so it is scored by the KL divergence from the
    /// predictions of this checkpoint.
    pub fn of_texts(checkpoint: &Checkpoint, source: &str, texts: &[TextExample]) -> Result<Self> {
        require!((1..=MAX_TEXTS).contains(&texts.len()), "give 1 to {MAX_TEXTS} texts, not {}", texts.len());
        let output = checkpoint.model.output()?;
        let examples =
            texts.iter().zip(1..).map(|(text, number)| example_of(checkpoint, text, number, output));
        let examples = examples.collect::<Result<_>>().map_err(blame(source))?;
        let whole_texts = texts.iter().filter(|text| text.answer_start.is_none()).count();
        let measure = match output {
            _ if whole_texts == 0 => "loss on the answers".to_owned(),
            Output::NextToken => "next-token loss".to_owned(),
            Output::MaskedToken => "masked-token loss".to_owned(),
            _ => format!("KL from the labels of {}", checkpoint.source),
        };
        let has_whole_texts = whole_texts > 0 && output == Output::NextToken;
        Ok(Self { has_whole_texts, ..Self::new(source.to_owned(), measure, examples) }.without_repeats())
    }
}

fn example_of(
    checkpoint: &Checkpoint,
    example: &TextExample,
    number: usize,
    output: Output,
) -> Result<Example> {
    let (mut prompt, offsets) = checkpoint.named_prompt(&format!("text {number}"), &example.text, None)?;
    let answer = example.answer_start.map(|start| {
        // A token that reaches into the answer belongs to it.
        let is_in_answer = |bytes: &Range<usize>| bytes.end > start;
        let ends = offsets.iter().position(is_in_answer).zip(offsets.iter().rposition(is_in_answer));
        ends.map(|(first, last)| first..last + 1)
            .ok_or_else(|| usage!("text {number} has no token in its answer; give a word"))
    });
    let target = match (output, answer.transpose()?) {
        (Output::NextToken, answer) => {
            let scored = answer.unwrap_or(0..prompt.tokens.len());
            prompt.readouts = (scored.start.saturating_sub(1)..scored.end - 1).collect();
            require!(
                !prompt.readouts.is_empty(),
                "text {number} has one token, so nothing to predict; lengthen or remove it"
            );
            Target::Classes(prompt.readouts.iter().map(|&index| prompt.tokens[index + 1]).collect())
        }
        (Output::MaskedToken, Some(answer)) => {
            require!(
                prompt.readouts.is_empty(),
                "text {number} has a mask and an answer, but an answer follows its prompt; to fill a mask, use {}",
                option("pairs")
            );
            mask_at(checkpoint, &mut prompt, answer.collect())?
        }
        (Output::MaskedToken, None) => mask_some(checkpoint, &mut prompt, number)?,
        (_, Some(_)) => {
            return Err(usage!(
                "text {number} has an answer, but {} is a classifier, which writes none; give its labels with {}",
                checkpoint.source,
                option("pairs")
            ));
        }
        (_, None) => {
            let logits =
                checkpoint.model.forward(&checkpoint.model.input(&Prompts::new([&prompt]))?, &mut NoHook)?;
            Target::Distribution(to_vec(&logits.f_log_softmax(-1, None)?)?)
        }
    };
    Ok(Example { number, name: example.text.clone(), prompt, target })
}

fn mask_at(checkpoint: &Checkpoint, prompt: &mut Prompt, places: Vec<usize>) -> Result<Target> {
    let mask = checkpoint
        .tokenizer
        .mask_id()
        .ok_or_else(|| usage!("the tokenizer has no mask token; use the model's own"))?;
    prompt.readouts = places;
    Ok(Target::Classes(
        prompt.readouts.iter().map(|&index| std::mem::replace(&mut prompt.tokens[index], mask)).collect(),
    ))
}

/// The same text always has the same tokens masked.
fn mask_some(checkpoint: &Checkpoint, prompt: &mut Prompt, number: usize) -> Result<Target> {
    let words = Vec::from_iter(
        (0..prompt.tokens.len()).filter(|&index| !checkpoint.tokenizer.is_special(prompt.tokens[index])),
    );
    require!(!words.is_empty(), "text {number} has no known word to mask; remove it");
    let mut random =
        stream(stable_hash(prompt.tokens.iter().map(|&id| u64::from(id))), Purpose::Masks, [0, 0]);
    let count = ((MASKED * words.len() as f64).round() as usize).max(1);
    let mut places = Vec::from_iter(words.sample(&mut random, count).copied());
    places.sort_unstable();
    mask_at(checkpoint, prompt, places)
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
