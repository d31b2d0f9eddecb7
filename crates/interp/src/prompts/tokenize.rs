//! From pairs of texts to a checkpoint's tokens, answers and spans.

use std::ops::Range;

use crate::prompts::{Pair, PairSet, Task, TextPair, TextPairs, Wording};
use data::{
    Error, Result,
    error::{require, suggest, usage},
};
use hub::{Checkpoint, blame};
use model::{Output, Prompt};

/// The spans that every pair gets: where the answer is read, where the prompts differ, and the rest.
const READOUT: &str = "readout";
const CHANGED: &str = "changed";
const OTHER: &str = "other";

/// Generates `count` pairs of a built-in task, in words that are single tokens for this model.
pub fn generate_pairs(checkpoint: &Checkpoint, task: Task, count: usize, seed: u64) -> Result<TextPairs> {
    let output = checkpoint.model.output()?;
    require!(
        matches!(output, Output::NextToken | Output::MaskedToken),
        "`{task}` is a task for a language model, and {} gives a {output}; write a pairs file with its labels",
        checkpoint.source
    );
    task.generate(
        count,
        seed,
        &Wording { mask: checkpoint.mask(), encode: &|text| checkpoint.ids_of(text).unwrap_or_default() },
    )
}

/// Tokenises pairs. Those whose tokens do not line up are an error that names them.
pub fn tokenize_pairs(checkpoint: &Checkpoint, texts: &TextPairs) -> Result<PairSet> {
    let output = checkpoint.model.output()?;
    let (mut pairs, mut uneven) = (Vec::new(), Vec::new());
    for text in &texts.pairs {
        let prompt = |side: usize| {
            let name = format!("{}: the {} prompt", text.row, ["clean", "corrupted"][side]);
            let second = text.second_sentences.as_ref().map(|sentences| sentences[side].as_str());
            let (prompt, offsets) = checkpoint.named_prompt(&name, &text.prompts[side], second)?;
            checkpoint.check_readouts(&name, &prompt).map(|()| (prompt, offsets))
        };
        let ((clean, offsets), (corrupted, _)) =
            (prompt(0).map_err(blame(&texts.source))?, prompt(1).map_err(blame(&texts.source))?);
        if (&clean.types, &clean.readouts) != (&corrupted.types, &corrupted.readouts) {
            uneven.push((text.row.as_str(), [clean, corrupted]));
        } else {
            pairs.push(
                tokenize_pair(checkpoint, text, [clean, corrupted], &offsets, output)
                    .map_err(blame(&texts.source))?,
            );
        }
    }
    if let (Some(rows), Some((_, first))) =
        (PairSet::name_rows(uneven.iter().map(|(row, _)| *row)), uneven.first())
    {
        let [clean, corrupted] = first
            .each_ref()
            .map(|prompt| format!("{} tokens {:?}", prompt.tokens.len(), checkpoint.tokens(&prompt.tokens)));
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

fn tokenize_pair(
    checkpoint: &Checkpoint,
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
        let overlaps = |&index: &usize| offsets[index].start < bytes.end && bytes.start < offsets[index].end;
        Some(Vec::from_iter((0..offsets.len()).filter(overlaps)))
    };
    if output == Output::TokenLabel {
        let word = named(READOUT).and_then(|tokens| tokens.first().copied()).ok_or_else(|| {
            usage!(
                "{row} does not say which word's label to read; name the word in a column `span {READOUT}`"
            )
        })?;
        prompts.iter_mut().for_each(|prompt| prompt.readouts = vec![word]);
    }
    let answers = answer_sets(checkpoint, text, &prompts[0], output)?;
    let mut pair = Pair::new(row.clone(), prompts, &answers, output == Output::NextToken);
    require!(
        pair.clean.positions.iter().all(|&position| position < checkpoint.numbering.limit)
            || output != Output::NextToken,
        "{row} has a prompt and an answer that together pass the model's {} positions; shorten them",
        checkpoint.numbering.limit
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
            let spaced = answer_tokens(checkpoint, &text.prompts[0], &format!(" {typed}"), output)?;
            let differs = |first: &&u32| **first != tokens[0] && !typed.starts_with(char::is_whitespace);
            pair.with_space.extend(spaced.first().filter(differs).map(|&spaced| [tokens[0], spaced]));
        }
    }
    Ok(pair)
}

/// The tokens of each correct and each incorrect alternative.
fn answer_sets(
    checkpoint: &Checkpoint,
    text: &TextPair,
    prompt: &Prompt,
    output: Output,
) -> Result<[Vec<Vec<u32>>; 2]> {
    let (row, mut answers) = (&text.row, [Vec::<Vec<u32>>::new(), Vec::new()]);
    for (side, typed) in
        text.answers.iter().enumerate().flat_map(|(side, all)| all.iter().map(move |typed| (side, typed)))
    {
        let tokens = match output {
            Output::SequenceLabel | Output::TokenLabel => {
                vec![class(checkpoint, typed, &format!("{row} has the answer"))?]
            }
            _ => answer_tokens(checkpoint, &text.prompts[0], typed, output)?,
        };
        let words = checkpoint.model.head()?.logits.weight.size()[0];
        let is_token = matches!(output, Output::NextToken | Output::MaskedToken);
        let is_unknown = |&id: &u32| {
            i64::from(id) >= words
                || is_token
                    && checkpoint.tokenizer.is_special(id)
                    && checkpoint.tokenizer.token(id).as_deref() != Some(typed.trim())
        };
        require!(
            !tokens.is_empty() && !tokens.iter().any(is_unknown),
            "{row} has the answer {typed:?}, for which the model has no token; use another word"
        );
        require!(
            output != Output::MaskedToken || tokens.len() == prompt.readouts.len(),
            "{row} has the answer {typed:?}, whose tokens are {:?}, but its prompts have {} masks; write one mask for \
             each token, and use answers of one length",
            checkpoint.tokens(&tokens),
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

/// An answer's tokens as they follow a prompt. Alone, some tokenizers would give it a space of their own.
fn answer_tokens(checkpoint: &Checkpoint, prompt: &str, typed: &str, output: Output) -> Result<Vec<u32>> {
    if output == Output::NextToken {
        let (before, joined) = (checkpoint.ids_of(prompt)?, checkpoint.ids_of(&format!("{prompt}{typed}"))?);
        if let Some(rest) = joined.strip_prefix(&before[..]).filter(|rest| !rest.is_empty()) {
            return Ok(rest.to_vec());
        }
    }
    checkpoint.ids_of(typed)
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
