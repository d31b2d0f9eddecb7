//! A skill from plain texts, and checking that two checkpoints read them alike.

use rand::seq::IndexedRandom;

use super::skill::{Example, Skill, Target};
use crate::{
    Result,
    error::{require, usage},
    hub::{Checkpoint, blame},
    model::{NoHook, Output, convert::to_vec},
    prompts::{Prompt, Prompts, TextPairs},
    random::{Purpose, stable_hash, stream},
};

/// The share of a text's tokens that are masked, as in BERT's training.
const MASKED: f64 = 0.15;

impl Checkpoint {
    /// Texts as a skill. A language model's is its loss on each next token, or on 15% of the tokens, masked. A
    /// classifier has no labels here, so its skill is to keep its own predictions, by their KL divergence.
    pub fn skill(&self, source: &str, texts: &[String]) -> Result<Skill> {
        let (output, prompts) = (self.model.output()?, self.prompts(texts, &[]).map_err(blame(source))?);
        let example = |((text, mut prompt), number): ((&String, Prompt), usize)| {
            let target = match output {
                Output::NextToken => {
                    require!(
                        prompt.tokens.len() > 1,
                        "text {number} has one token, so nothing to predict; lengthen or remove it"
                    );
                    prompt.readouts = (0..prompt.tokens.len() - 1).collect();
                    Target::Classes(prompt.tokens[1..].to_vec())
                }
                Output::MaskedToken => self.mask_some(&mut prompt, number)?,
                _ => {
                    let logits =
                        self.model.forward(&self.model.input(&Prompts::new([&prompt]))?, &mut NoHook)?;
                    Target::Distribution(to_vec(&logits.f_log_softmax(-1, None)?)?)
                }
            };
            Ok(Example { name: text.clone(), prompt, target })
        };
        let measure = match output {
            Output::NextToken => "next-token loss".to_owned(),
            Output::MaskedToken => "masked-token loss".to_owned(),
            _ => format!("KL from the labels of {}", self.source),
        };
        let examples =
            texts.iter().zip(prompts).zip(1..).map(example).collect::<Result<_>>().map_err(blame(source))?;
        Ok(Skill { source: source.to_owned(), measure, objective: None, custom: None, examples })
    }

    /// The same text always has the same tokens masked.
    fn mask_some(&self, prompt: &mut Prompt, number: usize) -> Result<Target> {
        let mask = self
            .tokenizer
            .mask_id()
            .ok_or_else(|| usage!("the tokenizer has no mask token; use the model's own"))?;
        let words = Vec::from_iter(
            (0..prompt.tokens.len()).filter(|&index| !self.tokenizer.is_special(prompt.tokens[index])),
        );
        require!(!words.is_empty(), "text {number} has no known word to mask; remove it");
        let mut random =
            stream(stable_hash(prompt.tokens.iter().map(|&id| u64::from(id))), Purpose::Masks, [0, 0]);
        let count = ((MASKED * words.len() as f64).round() as usize).max(1);
        prompt.readouts = words.sample(&mut random, count).copied().collect();
        prompt.readouts.sort_unstable();
        Ok(Target::Classes(
            prompt.readouts.iter().map(|&index| std::mem::replace(&mut prompt.tokens[index], mask)).collect(),
        ))
    }

    /// Refuses a later checkpoint that has other tokens under this one's ids, or cuts any of these texts otherwise.
    pub fn check_reads_alike<'a>(
        &self,
        later: &Self,
        texts: impl IntoIterator<Item = &'a str>,
    ) -> Result<()> {
        let differs = |&id: &u32| {
            // Unused special tokens are often renamed.
            let [old, new] = [self, later]
                .map(|model| model.tokenizer.token(id).filter(|_| !model.tokenizer.is_special(id)));
            old.zip(new).is_some_and(|(old, new)| old != new)
        };
        if let Some(id) = (0..self.model.embedding.tokens.size()[0] as u32).find(differs) {
            return Err(usage!(
                "the tokenizers differ: id {id} is {:?} in {} and {:?} in {}; compare models that share a vocabulary",
                self.tokens(&[id])[0],
                self.source,
                later.tokens(&[id])[0],
                later.source
            ));
        }
        for text in texts {
            let [old, new] = [self, later].map(|model| model.tokenizer.encode(text, false));
            require!(
                old?.get_ids() == new?.get_ids(),
                "the tokenizers of {} and {} give different ids for {:?}; if it holds a new token, move it to the new skill's file",
                self.source,
                later.source,
                String::from_iter(text.chars().take(80))
            );
        }
        Ok(())
    }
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
