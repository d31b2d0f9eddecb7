//! The tokens of a pair's spans in both of its prompts, and the alignment that follows from them.

use std::ops::Range;

use super::{
    Alignment, Pair, Side, TextPair, TextPairs,
    alignment::{Words, align},
};
use data::{Result, error::require};
use model::Prompt;

/// The spans that pairs get without naming them: where the answer is read, where the prompts differ, and the rest.
pub(super) const READOUT: &str = "readout";
const CHANGED: &str = "changed";
pub(crate) const OTHER: &str = "other";

/// The spans that any pair names, and then those that every pair gets.
pub(super) fn span_names(texts: &TextPairs) -> Vec<String> {
    let mut names = texts.span_names();
    let has_changed = texts.has_corrupted() && names.iter().all(|name| name == READOUT);
    for name in [CHANGED, READOUT, OTHER].into_iter().skip(usize::from(!has_changed)) {
        if !names.iter().any(|own| own == name) {
            names.push(name.to_owned());
        }
    }
    names
}

/// One pair's tokens in each span that its row names: `[side][span]`.
pub(super) struct NamedSpans<'a> {
    names: &'a [String],
    tokens: [Vec<Vec<usize>>; 2],
}

impl<'a> NamedSpans<'a> {
    /// `offsets` are each token's bytes in the clean prompt, and in the corrupted one.
    pub fn new(names: &'a [String], text: &TextPair, offsets: &[Vec<Range<usize>>; 2]) -> Result<Self> {
        let tokens_of = |side: usize| -> Result<Vec<Vec<usize>>> {
            let (spans, offsets) = ([&text.spans, &text.corrupted_spans][side], &offsets[side]);
            let tokens = |name: &String| {
                let found = spans.iter().find(|(own, _)| own == name && !text.prompts[side].is_empty());
                let Some((_, bytes)) = found else { return Ok(Vec::new()) };
                let overlaps =
                    |&index: &usize| offsets[index].start < bytes.end && bytes.start < offsets[index].end;
                let tokens = Vec::from_iter((0..offsets.len()).filter(overlaps));
                require!(
                    !tokens.is_empty(),
                    "{} has no token in its span `{name}`; name a word of the prompt",
                    text.row
                );
                Ok(tokens)
            };
            names.iter().map(tokens).collect()
        };
        Ok(Self { names, tokens: [tokens_of(0)?, tokens_of(1)?] })
    }

    /// How the prompts correspond, unless by position. Its `corrupted_spans` are left to [`Self::fill_in`].
    pub fn align(
        &self,
        text: &TextPair,
        prompts: &[Prompt; 2],
        offsets: &[Vec<Range<usize>>; 2],
    ) -> Option<Alignment> {
        let [clean, corrupted] = [0, 1].map(|side| {
            Words::new(&prompts[side].tokens, &text.prompts[side], &offsets[side], self.tokens[side].clone())
        });
        let must_shift =
            (&prompts[0].types, &prompts[0].readouts) != (&prompts[1].types, &prompts[1].readouts);
        align(&clean, &corrupted, must_shift)
            .map(|sources| Alignment { sources, corrupted_spans: Vec::new() })
    }

    /// A named span's tokens on one side. In the corrupted prompt, unless the row names them, they are those for which
    /// the clean span's tokens stand.
    fn named(&self, side: Side, span: usize, alignment: Option<&Alignment>) -> Vec<usize> {
        let (clean, own) = (&self.tokens[0][span], &self.tokens[side as usize][span]);
        match alignment.filter(|_| side == Side::Corrupted) {
            None => clean.clone(),
            Some(_) if !own.is_empty() => own.clone(),
            Some(Alignment { sources: [_, sources], .. }) => {
                (0..sources.len()).filter(|&index| clean.contains(&sources[index])).collect()
            }
        }
    }

    /// The first token of the span `readout` in each prompt, where a model that labels tokens is read.
    pub fn labelled_word(&self, alignment: Option<&Alignment>) -> Option<[usize; 2]> {
        let span = self.names.iter().position(|name| name == READOUT)?;
        let clean = *self.tokens[0][span].first()?;
        let counterpart = alignment.map_or(clean, |alignment| alignment.sources[0][clean]);
        Some([clean, self.named(Side::Corrupted, span, alignment).first().copied().unwrap_or(counterpart)])
    }

    /// Gives a pair the tokens of all spans.
    pub fn fill_in(&self, pair: &mut Pair) {
        let spans_of = |side: Side| {
            let (prompt, mut spans) = (pair.prompt(side), Vec::<Vec<usize>>::new());
            for (span, name) in self.names.iter().enumerate() {
                let is_in_no_span = |index: &usize| !spans.iter().any(|span| span.contains(index));
                let tokens = match name.as_str() {
                    _ if !self.tokens[0][span].is_empty() => self.named(side, span, pair.alignment.as_ref()),
                    READOUT => prompt.readouts.clone(),
                    CHANGED => pair.changed_in(side).collect(),
                    OTHER => (0..prompt.tokens.len()).filter(is_in_no_span).collect(),
                    _ => Vec::new(),
                };
                spans.push(tokens);
            }
            spans
        };
        let (clean, corrupted) =
            (spans_of(Side::Clean), pair.alignment.as_ref().map(|_| spans_of(Side::Corrupted)));
        pair.spans = clean;
        if let Some((alignment, spans)) = pair.alignment.as_mut().zip(corrupted) {
            alignment.corrupted_spans = spans;
        }
    }
}
