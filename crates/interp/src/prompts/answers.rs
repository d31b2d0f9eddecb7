//! One pair's prompts and answers as a checkpoint's tokens.

use std::{borrow::Cow, ops::Range};

use super::{PairSet, TextPair, TextPairs};
use data::{
    Error, Result,
    error::{require, suggest, usage},
    options::option_with,
};
use hub::Checkpoint;
use model::{Output, Prompt};

impl TextPair {
    /// The clean prompt for `side` 0 and the corrupted one for 1, with each token's bytes in `self.prompts[side]`.
    pub(super) fn prompt(&self, checkpoint: &Checkpoint, side: usize) -> Result<(Prompt, Vec<Range<usize>>)> {
        let name = format!("{}: the {} prompt", self.row, ["clean", "corrupted"][side]);
        let second = self.second_sentences.as_ref().map(|sentences| sentences[side].as_str());
        let (prompt, offsets) = match &self.conversations[side][..] {
            [] => checkpoint.named_prompt(&name, &self.prompts[side], second)?,
            _ if second.is_some() => {
                return Err(usage!("{name} is a conversation, which has no second sentence; remove it"));
            }
            messages => {
                checkpoint.reply_prompt(&name, messages).map(|(prompt, offsets, _)| (prompt, offsets))?
            }
        };
        checkpoint.check_readouts(&name, &prompt).map(|()| (prompt, offsets))
    }

    /// The text that an answer follows, with any words of the chat template.
    fn before_answer(&self, checkpoint: &Checkpoint) -> Result<Cow<'_, str>> {
        match &self.conversations[0][..] {
            [] => checkpoint.before_answer(&self.prompts[0]),
            messages => Ok(checkpoint.request(messages)?.0.into()),
        }
    }

    /// Whether the answer opens the assistant's reply.
    fn starts_reply(&self, checkpoint: &Checkpoint) -> bool {
        self.conversations[0].last().map_or(checkpoint.chat, |last| !last.is_assistant())
    }

    /// An answer's tokens as they follow the prompt. Alone, some tokenizers would give it a space of their own.
    fn tokens_after(&self, checkpoint: &Checkpoint, typed: &str, output: Output) -> Result<Vec<u32>> {
        if output == Output::NextToken {
            let prompt = self.before_answer(checkpoint)?;
            let (before, joined) =
                (checkpoint.ids_of(&prompt)?, checkpoint.ids_of(&format!("{prompt}{typed}"))?);
            if let Some(rest) = joined.strip_prefix(&before[..]).filter(|rest| !rest.is_empty()) {
                return Ok(rest.to_vec());
            }
        }
        checkpoint.ids_of(typed)
    }

    /// One alternative's tokens, or its class.
    fn alternative(
        &self,
        checkpoint: &Checkpoint,
        side: usize,
        typed: &str,
        output: Output,
    ) -> Result<Vec<u32>> {
        let (row, classes) = (&self.row, checkpoint.model.head()?.logits.weight.size()[0]);
        if self.are_ids[side] {
            let id = typed.parse().ok().filter(|&id| i64::from(id) < classes);
            return id.map(|id| vec![id]).ok_or_else(|| {
                usage!("{row} has the id {typed}, but the model's ids end at {}; use the model that the file was made for", classes - 1)
            });
        }
        if matches!(output, Output::SequenceLabel | Output::TokenLabel) {
            return Ok(vec![class(checkpoint, typed, &format!("{row} has the answer"))?]);
        }
        let (tokens, tokenizer) = (self.tokens_after(checkpoint, typed, output)?, &checkpoint.tokenizer);
        let is_unknown = |&id: &u32| {
            i64::from(id) >= classes
                || tokenizer.is_special(id) && tokenizer.token(id).as_deref() != Some(typed.trim())
        };
        require!(
            !tokens.is_empty() && !tokens.iter().any(is_unknown),
            "{row} has the answer {typed:?}, for which the model has no token; use another word"
        );
        Ok(tokens)
    }

    /// The tokens of each correct and each incorrect alternative to the clean `prompt`.
    pub(super) fn answer_tokens(
        &self,
        checkpoint: &Checkpoint,
        prompt: &Prompt,
    ) -> Result<[Vec<Vec<u32>>; 2]> {
        let (row, output, mut answers) =
            (&self.row, checkpoint.model.output()?, [Vec::<Vec<u32>>::new(), Vec::new()]);
        for (side, typed) in
            self.answers.iter().enumerate().flat_map(|(side, all)| all.iter().map(move |typed| (side, typed)))
        {
            let tokens = self.alternative(checkpoint, side, typed, output)?;
            require!(
                output != Output::MaskedToken || tokens.len() == prompt.readouts.len(),
                "{row} has the answer {typed:?}, whose tokens are {:?}, but its prompts have {} masks; write one mask for \
                 each token, and use answers of one length",
                checkpoint.readable(&tokens),
                prompt.readouts.len()
            );
            require!(
                side == 0 || !answers[0].contains(&tokens),
                "{row} has {typed:?} as both a correct and an incorrect answer; change one"
            );
            let overlaps = |other: &&Vec<u32>| other.starts_with(&tokens) || tokens.starts_with(other);
            if let Some(correct) = answers[0].iter().find(overlaps).filter(|_| side == 1) {
                return Err(usage!(
                    "{row} has the correct answer {:?} and the incorrect answer {typed:?}. One begins with the other, so the \
                     shorter is always the likelier; add to it the token that follows, such as a full stop",
                    checkpoint.tokenizer.decode(correct)
                ));
            }
            // The probability of " York" includes that of " York City", which must not be added again.
            if !answers[side].iter().any(|other| tokens.starts_with(other)) {
                answers[side].retain(|other| !other.starts_with(&tokens));
                answers[side].push(tokens);
            }
        }
        Ok(answers)
    }

    /// What [`Pair::with_space`](super::Pair::with_space) holds, given the result of [`Self::answer_tokens`].
    pub(super) fn with_space(
        &self,
        checkpoint: &Checkpoint,
        answers: &[Vec<Vec<u32>>; 2],
    ) -> Result<Vec<[u32; 2]>> {
        let (output, mut found) = (checkpoint.model.output()?, Vec::new());
        let is_word = matches!(output, Output::NextToken | Output::MaskedToken);
        for side in (0..2).filter(|&side| is_word && !self.are_ids[side]) {
            let typed = self.answers[side].first().filter(|typed| !typed.starts_with(char::is_whitespace));
            let Some((typed, tokens)) = typed.zip(answers[side].first()) else { continue };
            let spaced = self.tokens_after(checkpoint, &format!(" {typed}"), output)?;
            found
                .extend(spaced.first().filter(|&&first| first != tokens[0]).map(|&first| [tokens[0], first]));
        }
        Ok(found)
    }
}

impl TextPairs {
    /// Warnings about answers that are probably not typed as they were meant.
    pub(super) fn check_answers(&self, checkpoint: &Checkpoint) -> Result<Vec<String>> {
        let output = checkpoint.model.output()?;
        if checkpoint.tokenizer.is_of_spaced_words() {
            return Ok(Vec::new());
        }
        let has_digits = |pair: &TextPair| pair.prompts[0].contains(|letter: char| letter.is_ascii_digit());
        let advice = self.advice_on_ids(checkpoint).filter(|_| !self.pairs.iter().any(has_digits));
        let mut warnings = Vec::from_iter(
            advice.map(|advice| format!("The answers of {} are read as digits. {advice}.", self.source)),
        );
        let rows_where = |holds: &dyn Fn(&TextPair) -> bool| {
            let rows = self.pairs.iter().filter(|pair| output == Output::NextToken && holds(pair));
            PairSet::name_rows(rows.map(|pair| pair.row.as_str()))
        };
        let ends_in_space = |text: &String| text.ends_with(' ') && !text.trim().is_empty();
        let trailing = rows_where(&|pair| {
            let prompts = pair.prompts.iter().filter(|_| !pair.starts_reply(checkpoint));
            prompts.chain(pair.answers.iter().flatten()).any(ends_in_space)
        });
        warnings.extend(trailing.map(|rows| {
            format!("A prompt or an answer ends in a space in {rows}. That space is a token of its own; it usually belongs at the start of the answer.")
        }));
        let leading = rows_where(&|pair| {
            pair.starts_reply(checkpoint)
                && pair.answers.iter().flatten().any(|answer| answer.starts_with(' '))
                && pair.before_answer(checkpoint).is_ok_and(|text| text.ends_with(char::is_whitespace))
        });
        warnings.extend(leading.map(|rows| {
            format!("An answer begins with a space in {rows}, but it opens the assistant's reply, where this model writes none.")
        }));
        Ok(warnings)
    }

    /// Refuses a user's answers if they are probably token ids. A column that was renamed no longer says so.
    pub fn refuse_ids_as_digits(&self, checkpoint: &Checkpoint) -> Result<()> {
        let ends_in_word = |pair: &TextPair| {
            let ends_in_letter =
                pair.prompts[0].ends_with(|letter: char| letter.is_lowercase() || letter.is_uppercase());
            ends_in_letter && pair.prompts[0].contains(' ') && !pair.starts_reply(checkpoint)
        };
        let are_joined =
            checkpoint.model.output()? == Output::NextToken && self.pairs.iter().all(ends_in_word);
        let Some(advice) = self.advice_on_ids(checkpoint).filter(|_| are_joined) else { return Ok(()) };
        let problem = format!(
            "has bare numbers for answers, which would be joined to each prompt's last word. {advice}. If they are \
             numbers, begin each with a space"
        );
        Err(Error::file(&self.source, problem))
    }

    /// How to have the answers read as token ids, if all of them could be.
    fn advice_on_ids(&self, checkpoint: &Checkpoint) -> Option<String> {
        let as_id = |answer: &String| answer.strip_suffix(".0").unwrap_or(answer).parse::<u32>().ok();
        let sides =
            || (0..2).filter(|&side| !self.pairs[0].are_ids[side] && !self.pairs[0].answers[side].is_empty());
        let mut answers =
            self.pairs.iter().flat_map(|pair| sides().flat_map(move |side| &pair.answers[side]));
        let first =
            answers.next().and_then(as_id).filter(|_| answers.all(|answer| as_id(answer).is_some()))?;
        let writes_tokens = matches!(checkpoint.model.output(), Ok(Output::NextToken | Output::MaskedToken));
        let map = Vec::from_iter(sides().map(|side| format!("{0}_id={0}", ["correct", "incorrect"][side])));
        (writes_tokens && !checkpoint.tokenizer.is_of_spaced_words()).then(|| {
            format!(
                "If they are token ids ({first} is {:?}), end their columns' names in `_id`, or map them, as with {}",
                checkpoint.text_of(first),
                option_with("columns", map.join(","))
            )
        })
    }
}

/// The class that a label names. An error begins with `holder`, such as `row 2 has the answer`.
pub(super) fn class(checkpoint: &Checkpoint, typed: &str, holder: &str) -> Result<u32> {
    let typed = typed.trim();
    let exact = checkpoint.labels.iter().position(|label| label == typed);
    let alike = || checkpoint.labels.iter().position(|label| label.eq_ignore_ascii_case(typed));
    // Where labels are numbers themselves, another number is no class's index but a mistake.
    let are_words = || checkpoint.labels.iter().all(|label| label.parse::<usize>().is_err());
    let numbered = || typed.parse().ok().filter(|&id| id < checkpoint.labels.len() && are_words());
    let class = exact.or_else(alike).or_else(numbered).map(|class| class as u32);
    class.ok_or_else(|| {
        usage!("{holder} `{typed}`, which is no label of the model; {}", suggest(typed, &checkpoint.labels))
    })
}
