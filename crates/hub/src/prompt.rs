//! From a text to a checkpoint's prompt.

use std::ops::Range;

use rand::seq::IndexedRandom;

use super::{Checkpoint, Message};
use data::{
    Result,
    error::{require, usage},
    random::{Purpose, stream},
};
use model::{Output, Prompt};

/// The most texts that one call takes.
pub const MAX_TEXTS: usize = 100_000;
/// No token is this long, so a longer text is refused without being tokenised.
const MAX_BYTES_A_POSITION: usize = 1000;

impl Checkpoint {
    /// Texts as tokens. `seconds` is empty, or has each text's second sentence. A prompt is read out where the
    /// model's head answers: after the last token, at each mask, at a classifier's pooled token, or at every token.
    /// No text is ever cut short.
    pub fn prompts(&self, texts: &[String], seconds: &[String]) -> Result<Vec<Prompt>> {
        require!((1..=MAX_TEXTS).contains(&texts.len()), "give 1 to {MAX_TEXTS} texts, not {}", texts.len());
        require!(
            seconds.is_empty() || seconds.len() == texts.len(),
            "there are {} texts and {} second sentences; give one for each text",
            texts.len(),
            seconds.len()
        );
        let prompt = |(index, text): (usize, &String)| {
            Ok(self
                .named_prompt(&format!("text {}", index + 1), text, seconds.get(index).map(String::as_str))?
                .0)
        };
        texts.iter().enumerate().map(prompt).collect()
    }

    /// What a user should know of how some texts were tokenised.
    pub fn warnings_about(&self, prompts: &[Prompt]) -> Vec<String> {
        let separators = |prompt: &Prompt| {
            prompt.tokens.iter().filter(|&&id| Some(id) == self.tokenizer.separator_id()).count()
        };
        let has_types = self.model.embedding.types.as_ref().is_none_or(|types| types.size()[0] > 1)
            && !self.model.is_causal();
        let is_typed_pair =
            |prompt: &Prompt| separators(prompt) > 1 && prompt.types.iter().all(|&segment| segment == 0);
        let warning = prompts.iter().position(is_typed_pair).filter(|_| has_types).map(|index| {
            format!("Text {} holds a separator, but all its tokens are in the first segment; give the second sentence with {}.", index + 1, data::options::option("pair"))
        });
        warning.into_iter().collect()
    }

    /// Prompts of 25 random tokens, repeated once, on which induction heads stand out. They have the tokens
    /// with which the tokenizer frames a text, or else its start token.
    pub fn repeated_tokens(&self, count: usize, seed: u64) -> Result<Vec<Prompt>> {
        require!((1..=MAX_TEXTS).contains(&count), "ask for 1 to {MAX_TEXTS} prompts, not {count}");
        let mut frame = self.tokenizer.encode("", true)?.get_ids().to_vec();
        frame.extend(self.tokenizer.start_id().filter(|_| frame.is_empty()));
        let (before, after) = frame.split_at(frame.len().min(1));
        let is_word = |id: &u32| self.tokenizer.token(*id).is_some() && !self.tokenizer.is_special(*id);
        let words = Vec::from_iter((0..self.model.embedding.tokens.size()[0] as u32).filter(is_word));
        let length = 25.min(words.len()).min(self.numbering.limit.saturating_sub(frame.len()) / 2);
        require!(length > 1, "the model has too few tokens or positions to repeat any; give it a text");
        let prompt = |index: u64| {
            let once = Vec::from_iter(
                words.sample(&mut stream(seed, Purpose::RepeatedTokens, [index, 0]), length).copied(),
            );
            self.numbered([before, &once, &once, after].concat())
        };
        Ok((0..count as u64).map(prompt).collect())
    }

    /// A prompt of exactly these token ids. Any token types and positions mean what they do in `transformers`.
    pub fn prompt_of_ids(
        &self,
        ids: &[i64],
        types: Option<&[i64]>,
        positions: Option<&[i64]>,
    ) -> Result<Prompt> {
        let (tables, limit) = (&self.model.embedding, self.numbering.limit);
        require!(
            (1..=limit).contains(&ids.len()),
            "a prompt must have 1 to {limit} tokens, not {}",
            ids.len()
        );
        let checked = |what: &str, values: &[i64], count: i64| {
            require!(
                values.len() == ids.len(),
                "there are {} tokens and {} {what}s; give one for each",
                ids.len(),
                values.len()
            );
            match values.iter().find(|value| !(0..count).contains(value)) {
                Some(value) => Err(usage!(
                    "the model has no {what} {value}, only 0 to {}; use its own tokenizer",
                    count - 1
                )),
                None => Ok(Vec::from_iter(values.iter().map(|&value| value as u32))),
            }
        };
        let words = tables.tokens.size()[0];
        let mut prompt = self.numbered(checked("token", ids, words)?);
        match (types, &tables.types) {
            (None, _) => {}
            (Some(types), Some(table)) => prompt.types = checked("token type", types, table.size()[0])?,
            // GPT-2 looks a type up in its table of tokens.
            (Some(types), None) if self.settings["model_type"] == "gpt2" => {
                prompt.summed = vec![checked("token type", types, words)?];
            }
            (Some(types), None) => {
                require!(types.iter().all(|&id| id == 0), "this model has no token types; leave them out");
            }
        }
        if let Some(positions) = positions {
            require!(
                tables.positions.is_some() || self.model.blocks[0].attention.rotary.is_some(),
                "this model has no positions; leave them out"
            );
            let count = tables.positions.as_ref().map_or(limit as i64, |table| table.size()[0]);
            prompt.positions = checked("position", positions, count)?
                .into_iter()
                .map(|position| position as usize)
                .collect();
        }
        Ok(prompt)
    }

    /// A prompt of these tokens, with the model's positions and read-outs.
    fn numbered(&self, tokens: Vec<u32>) -> Prompt {
        let mut prompt = Prompt::new(tokens);
        if let Some(padding) = self.numbering.after_padding {
            let mut last = padding as usize;
            for (position, &id) in prompt.positions.iter_mut().zip(&prompt.tokens) {
                last += usize::from(id != padding);
                *position = if id == padding { padding as usize } else { last };
            }
        }
        let indices = 0..prompt.tokens.len();
        match self.model.output() {
            Ok(Output::MaskedToken) => {
                prompt.readouts =
                    indices.filter(|&index| Some(prompt.tokens[index]) == self.tokenizer.mask_id()).collect();
            }
            Ok(Output::SequenceLabel) if !self.model.is_causal() => prompt.readouts = vec![0],
            // A decoder's classifier reads its last token that is no padding.
            Ok(Output::SequenceLabel) => {
                let padding = self.settings["pad_token_id"].as_u64();
                prompt.readouts =
                    vec![prompt.tokens.iter().rposition(|&id| Some(u64::from(id)) != padding).unwrap_or(0)];
            }
            Ok(Output::TokenLabel) => prompt.readouts = indices.collect(),
            _ => {}
        }
        prompt
    }

    /// A prompt with each token's bytes in the first sentence. Errors begin with `name`. For a checkpoint that was
    /// loaded for chat, the text is a user's message.
    pub fn named_prompt(
        &self,
        name: &str,
        text: &str,
        second: Option<&str>,
    ) -> Result<(Prompt, Vec<Range<usize>>)> {
        if !self.chat {
            return self.encoded_prompt(name, text, second, true);
        }
        require!(
            second.is_none(),
            "{name} has a second sentence, which a chat has no place for; give one text"
        );
        self.reply_prompt(name, &[Message::user(text)]).map(|(prompt, offsets, _)| (prompt, offsets))
    }

    /// [`Self::named_prompt`] for a chat template's text, which already has the tokens that frame an input.
    pub fn chat_prompt(&self, name: &str, text: &str) -> Result<(Prompt, Vec<Range<usize>>)> {
        self.encoded_prompt(name, text, None, false)
    }

    fn encoded_prompt(
        &self,
        name: &str,
        text: &str,
        second: Option<&str>,
        framed: bool,
    ) -> Result<(Prompt, Vec<Range<usize>>)> {
        let limit = self.numbering.limit;
        let too_long = |size: String| {
            usage!("{name} has {size}, but the model has only {limit} positions; shorten it, or split it")
        };
        let bytes = text.len() + second.map_or(0, str::len);
        if bytes > MAX_BYTES_A_POSITION * limit {
            return Err(too_long(format!("{bytes} bytes")));
        }
        let encoded = second.map_or_else(
            || self.tokenizer.encode(text, framed),
            |second| self.tokenizer.encode_pair(text, second),
        )?;
        require!(encoded.get_special_tokens_mask().contains(&0), "{name} is empty; give some words");
        let start = self.start_token.filter(|start| encoded.get_ids().first() != Some(start));
        let mut prompt = self.numbered(start.iter().chain(encoded.get_ids()).copied().collect());
        if prompt.tokens.len() > limit {
            return Err(too_long(format!("{} tokens", prompt.tokens.len())));
        }
        let (tables, added) = (&self.model.embedding, usize::from(start.is_some()));
        require!(
            prompt.tokens.iter().all(|&id| i64::from(id) < tables.tokens.size()[0]),
            "{name} has a token that the model lacks; use the model with its own tokenizer"
        );
        if let Some(types) = &tables.types {
            prompt.types[added..].copy_from_slice(encoded.get_type_ids());
            require!(
                prompt.types.iter().all(|&id| i64::from(id) < types.size()[0]),
                "{name} has a second sentence, but the model has no token type for one; give one sentence"
            );
        }
        let in_first = |(&(start, end), sentence): (&(usize, usize), Option<usize>)| {
            if sentence == Some(0) { start..end } else { 0..0 }
        };
        let offsets = encoded.get_offsets().iter().zip(encoded.get_sequence_ids()).map(in_first);
        Ok((prompt, start.map(|_| 0..0).into_iter().chain(offsets).collect()))
    }

    /// The mask token's text, if the model answers at one.
    pub fn mask(&self) -> Option<String> {
        let is_masked = self.model.output().is_ok_and(|output| output == Output::MaskedToken);
        self.tokenizer.mask_id().filter(|_| is_masked).and_then(|id| self.tokenizer.token(id))
    }

    /// Refuses a prompt at which the model gives no answer.
    pub fn check_readouts(&self, name: &str, prompt: &Prompt) -> Result<()> {
        self.model.output()?;
        require!(
            !prompt.readouts.is_empty(),
            "{name} has no mask, and this model answers only at one; write {} where the answer belongs",
            self.mask().unwrap_or_else(|| "its mask token".to_owned())
        );
        Ok(())
    }
}
