//! From pairs of texts to a checkpoint's tokens, answers and spans.

use std::ops::Range;

use super::{Checkpoint, blame};
use crate::{
    Error, Result,
    error::{require, suggest, usage},
    model::Output,
    prompts::{Pair, PairSet, Prompt, Task, TextPair, TextPairs, Wording},
};

/// The spans that every pair gets: where the answer is read, where the prompts differ, and the rest.
const READOUT: &str = "readout";
const CHANGED: &str = "changed";
const OTHER: &str = "other";

impl Checkpoint {
    /// So many pairs of a built-in task, in words that are single tokens for this model.
    pub fn generate(&self, task: Task, count: usize, seed: u64) -> Result<TextPairs> {
        let output = self.model.output()?;
        require!(
            matches!(output, Output::NextToken | Output::MaskedToken),
            "`{task}` is a task for a language model, and {} gives a {output}; write a pairs file with its labels",
            self.source
        );
        task.generate(
            count,
            seed,
            &Wording { mask: self.mask(), encode: &|text| self.ids(text).unwrap_or_default() },
        )
    }

    /// Tokenises pairs. Those whose tokens do not line up are an error that names them.
    pub fn pairs(&self, texts: &TextPairs) -> Result<PairSet> {
        let output = self.model.output()?;
        let (mut pairs, mut uneven) = (Vec::new(), Vec::new());
        for text in &texts.pairs {
            let prompt = |side: usize| {
                let name = format!("{}: the {} prompt", text.row, ["clean", "corrupted"][side]);
                let second = text.second_sentences.as_ref().map(|sentences| sentences[side].as_str());
                let (prompt, offsets) = self.named_prompt(&name, &text.prompts[side], second)?;
                self.check_readouts(&name, &prompt).map(|()| (prompt, offsets))
            };
            let ((clean, offsets), (corrupted, _)) =
                (prompt(0).map_err(blame(&texts.source))?, prompt(1).map_err(blame(&texts.source))?);
            if (&clean.types, &clean.readouts) != (&corrupted.types, &corrupted.readouts) {
                uneven.push((text.row.as_str(), [clean, corrupted]));
            } else {
                pairs.push(
                    self.pair(text, [clean, corrupted], &offsets, output).map_err(blame(&texts.source))?,
                );
            }
        }
        if let (Some(rows), Some((_, first))) =
            (PairSet::name_rows(uneven.iter().map(|(row, _)| *row)), uneven.first())
        {
            let [clean, corrupted] = first
                .each_ref()
                .map(|prompt| format!("{} tokens {:?}", prompt.tokens.len(), self.tokens(&prompt.tokens)));
            return Err(Error::file(
                &texts.source,
                format!(
                    "the clean and corrupted tokens do not line up in {rows}; the first has {clean} against {corrupted}. \
                     Replace words only by words of as many tokens"
                ),
            ));
        }
        let spaced = |text: &&TextPair| {
            let ends_in_space = |text: &String| text.ends_with(' ') && !text.trim().is_empty();
            text.prompts.iter().chain(text.answers.iter().flatten()).any(ends_in_space)
        };
        let trailing = PairSet::name_rows(texts.pairs.iter().filter(spaced).map(|text| text.row.as_str()));
        let warning = trailing.filter(|_| output == Output::NextToken).map(|rows| {
            format!("A prompt or an answer ends in a space in {rows}. That space is a token of its own; it usually belongs at the start of the answer.")
        });
        Ok(PairSet {
            source: texts.source.clone(),
            spans: span_names(&texts.pairs[0]),
            pairs,
            warnings: warning.into_iter().collect(),
        })
    }

    fn pair(
        &self,
        text: &TextPair,
        mut prompts: [Prompt; 2],
        offsets: &[Range<usize>],
        output: Output,
    ) -> Result<Pair> {
        let row = &text.row;
        require!(
            prompts[0].tokens != prompts[1].tokens,
            "{row} has the same tokens in its clean and corrupted prompts; change the cue in one"
        );
        let named = |name: &str| {
            let (_, bytes) = text.spans.iter().find(|(own, _)| own == name)?;
            let overlaps =
                |&index: &usize| offsets[index].start < bytes.end && bytes.start < offsets[index].end;
            Some(Vec::from_iter((0..offsets.len()).filter(overlaps)))
        };
        if output == Output::TokenLabel {
            let word = named(READOUT).and_then(|tokens| tokens.first().copied()).ok_or_else(|| {
                usage!("{row} does not say which word's label to read; name the word in a column `span {READOUT}`")
            })?;
            prompts.iter_mut().for_each(|prompt| prompt.readouts = vec![word]);
        }
        let answers = self.answers(text, &prompts[0], output)?;
        let mut pair = Pair::new(row.clone(), prompts, &answers, output == Output::NextToken);
        require!(
            pair.clean.positions.iter().all(|&position| position < self.numbering.limit)
                || output != Output::NextToken,
            "{row} has a prompt and an answer that together pass the model's {} positions; shorten them",
            self.numbering.limit
        );
        for name in span_names(text) {
            let is_in_no_span = |index: &usize| !pair.spans.iter().any(|span| span.contains(index));
            let tokens = match (named(&name), name.as_str()) {
                (Some(tokens), _) => tokens,
                (None, READOUT) => pair.clean.readouts.clone(),
                (None, CHANGED) => pair.changed().collect(),
                (None, _) => (0..pair.clean.tokens.len()).filter(is_in_no_span).collect(),
            };
            require!(
                name == OTHER || !tokens.is_empty(),
                "{row} has no token in its span `{name}`; name a word of the clean prompt"
            );
            pair.spans.push(tokens);
        }
        if matches!(output, Output::NextToken | Output::MaskedToken) {
            for (typed, tokens) in
                text.answers.iter().zip(&answers).map(|(typed, tokens)| (&typed[0], &tokens[0]))
            {
                let spaced = self.answer(&text.prompts[0], &format!(" {typed}"), output)?;
                let differs = |first: &&u32| **first != tokens[0] && !typed.starts_with(char::is_whitespace);
                pair.with_space.extend(spaced.first().filter(differs).map(|&spaced| [tokens[0], spaced]));
            }
        }
        Ok(pair)
    }

    /// The tokens of each correct and each incorrect alternative.
    fn answers(&self, text: &TextPair, prompt: &Prompt, output: Output) -> Result<[Vec<Vec<u32>>; 2]> {
        let (row, mut answers) = (&text.row, [Vec::<Vec<u32>>::new(), Vec::new()]);
        for (side, typed) in
            text.answers.iter().enumerate().flat_map(|(side, all)| all.iter().map(move |typed| (side, typed)))
        {
            let tokens = match output {
                Output::SequenceLabel | Output::TokenLabel => vec![self.class(typed, row)?],
                _ => self.answer(&text.prompts[0], typed, output)?,
            };
            let words = self.model.head()?.logits.weight.size()[0];
            let is_token = matches!(output, Output::NextToken | Output::MaskedToken);
            let is_unknown = |&id: &u32| {
                i64::from(id) >= words
                    || is_token
                        && self.tokenizer.is_special(id)
                        && self.tokenizer.token(id).as_deref() != Some(typed.trim())
            };
            require!(
                !tokens.is_empty() && !tokens.iter().any(is_unknown),
                "{row} has the answer {typed:?}, for which the model has no token; use another word"
            );
            require!(
                output != Output::MaskedToken || tokens.len() == prompt.readouts.len(),
                "{row} has the answer {typed:?}, whose tokens are {:?}, but its prompts have {} masks; write one mask for \
                 each token, and use answers of one length",
                self.tokens(&tokens),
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
                    self.tokenizer.decode(correct)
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

    /// An answer's tokens as they follow a prompt. Alone, some tokenizers would give it a space of their own.
    fn answer(&self, prompt: &str, typed: &str, output: Output) -> Result<Vec<u32>> {
        if output == Output::NextToken {
            let (before, joined) = (self.ids(prompt)?, self.ids(&format!("{prompt}{typed}"))?);
            if let Some(rest) = joined.strip_prefix(&before[..]).filter(|rest| !rest.is_empty()) {
                return Ok(rest.to_vec());
            }
        }
        self.ids(typed)
    }

    fn class(&self, typed: &str, row: &str) -> Result<u32> {
        let typed = typed.trim();
        let exact = self.labels.iter().position(|label| label == typed);
        let alike = || self.labels.iter().position(|label| label.eq_ignore_ascii_case(typed));
        let numbered = || typed.parse().ok().filter(|&id| id < self.labels.len());
        let class = exact.or_else(alike).or_else(numbered).map(|class| class as u32);
        class.ok_or_else(|| {
            usage!(
                "{row} has the answer `{typed}`, which is no label of the model; {}",
                suggest(typed, &self.labels)
            )
        })
    }

    fn ids(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode(text, false)?.get_ids().to_vec())
    }
}

/// The spans that a pair names, and then those that every pair gets.
fn span_names(text: &TextPair) -> Vec<String> {
    let mut names = Vec::from_iter(text.spans.iter().map(|(name, _)| name.clone()));
    let has_own = names.iter().any(|name| name != READOUT);
    for name in [CHANGED, READOUT, OTHER].into_iter().skip(usize::from(has_own)) {
        if !names.iter().any(|own| own == name) {
            names.push(name.to_owned());
        }
    }
    names
}
