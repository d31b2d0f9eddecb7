//! From pairs of texts to a checkpoint's tokens, answers and spans.

use std::ops::Range;

use crate::prompts::{Pair, PairSet, Task, TextPair, TextPairs, Wording};
use data::{
    Error, Result,
    error::{require, usage},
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
    let warnings = texts.check_answers(checkpoint)?;
    let (mut pairs, mut uneven) = (Vec::new(), Vec::new());
    for text in &texts.pairs {
        let prompt = |side| text.prompt(checkpoint, side);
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
    Ok(PairSet { source: texts.source.clone(), spans: span_names(&texts.pairs[0]), pairs, warnings })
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
    let answers = text.answer_tokens(checkpoint, &prompts[0])?;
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
    pair.with_space = text.with_space(checkpoint, &answers)?;
    Ok(pair)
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
