//! From pairs of texts to a checkpoint's tokens, answers and spans.

use super::spans::{NamedSpans, READOUT, span_names};
use crate::prompts::{Corruption, Pair, PairSet, Reason, Side, Task, TextPair, TextPairs, Wording};
use data::{
    Result,
    error::{require, usage},
};
use hub::{Checkpoint, blame};
use model::Output;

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

/// Tokenises pairs and aligns their prompts. Those that cannot be compared are left out and counted.
pub fn tokenize_pairs(checkpoint: &Checkpoint, texts: &TextPairs) -> Result<PairSet> {
    let output = checkpoint.model.output()?;
    let mut set = PairSet {
        source: texts.source.clone(),
        spans: span_names(texts),
        warnings: texts.check_answers(checkpoint)?,
        other_columns: texts.advice("corrupted"),
        ..PairSet::default()
    };
    for (index, text) in texts.pairs.iter().enumerate() {
        match tokenize_pair(checkpoint, text, &set.spans, output).map_err(blame(&texts.source))? {
            Ok(pair) => set.pairs.push(Pair { index, ..pair }),
            Err(reason) => set.left_out.add(reason, &text.row),
        }
    }
    set.tell_of_left_out().map(|()| set)
}

/// The pair, or the reason to leave it out.
fn tokenize_pair(
    checkpoint: &Checkpoint,
    text: &TextPair,
    span_names: &[String],
    output: Output,
) -> Result<std::result::Result<Pair, Reason>> {
    let (row, has_corrupted) = (&text.row, !text.prompts[1].is_empty());
    let clean = text.prompt(checkpoint, 0)?;
    let corrupted = if has_corrupted { text.prompt(checkpoint, 1)? } else { clean.clone() };
    let (mut prompts, offsets) = ([clean.0, corrupted.0], [clean.1, corrupted.1]);
    if has_corrupted && prompts[0].tokens == prompts[1].tokens {
        return Ok(Err(Reason::SameTokens));
    }
    let spans = NamedSpans::new(span_names, text, &offsets)?;
    let mut alignment = has_corrupted.then(|| spans.align(text, &prompts, &offsets)).flatten();
    if output == Output::TokenLabel {
        let words = spans.labelled_word(alignment.as_ref()).ok_or_else(|| {
            usage!(
                "{row} does not say which word's label to read; name the word in a column `span {READOUT}`"
            )
        })?;
        for side in 0..2 {
            prompts[side].readouts = vec![words[side]];
            alignment.iter_mut().for_each(|alignment| alignment.sources[side][words[side]] = words[1 - side]);
        }
    }
    let answers = text.answer_tokens(checkpoint, &prompts[0])?;
    let mut pair = Pair {
        alignment,
        corruption: if has_corrupted { Corruption::Prompt } else { Corruption::Missing },
        ..Pair::new(row.clone(), prompts, &answers, output == Output::NextToken)
    };
    let readouts_meet = |side: Side| {
        let sources = pair.prompt(side).readouts.iter().map(|&index| pair.source(side, index));
        sources.eq(pair.prompt(side.other()).readouts.iter().copied())
    };
    if !Side::BOTH.into_iter().all(readouts_meet) {
        return Ok(Err(Reason::Unaligned));
    }
    require!(
        pair.clean
            .positions
            .iter()
            .chain(&pair.corrupted.positions)
            .all(|&position| position < checkpoint.numbering.limit)
            || output != Output::NextToken,
        "{row} has a prompt and an answer that together pass the model's {} positions; shorten them",
        checkpoint.numbering.limit
    );
    spans.fill_in(&mut pair);
    pair.with_space = text.with_space(checkpoint, &answers)?;
    Ok(Ok(pair))
}
