//! The tokens that one row of results is about, in either prompt of a pair.

use crate::prompts::{Pair, PairSet, Side};
use data::{Result, names::named_enum};

named_enum! {
    /// A part of a span, as in `subject:last`. A span of one token is its own first and last.
    pub enum Portion as "part of a span" {
        First = "first",
        Middle = "middle",
        Last = "last",
    }
}

impl Portion {
    pub(crate) fn of(self, span: &[usize]) -> Vec<usize> {
        match (self, span) {
            (Self::First, [token, ..]) | (Self::Last, [.., token]) => vec![*token],
            (Self::Middle, [_, middle @ .., _]) => middle.to_vec(),
            _ => Vec::new(),
        }
    }
}

/// A choice of tokens. Spans are given by their index. A pair may have none of these tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tokens {
    /// The clean prompt's token with this index.
    Position(usize),
    Span(usize),
    Portion(usize, Portion),
    /// Those at which the answer is read. The three choices below leave them out.
    Readout,
    /// Those before a span.
    Before(usize),
    /// The one right after a span.
    Next(usize),
    /// All that come after that one.
    Further(usize),
}

impl Tokens {
    /// A span, or with `:first`, `:middle` or `:last` a portion of it.
    pub(crate) fn named(name: &str, pairs: &PairSet) -> Result<Self> {
        match (pairs.span(name), name.rsplit_once(':')) {
            (Err(_), Some((span, portion))) => Ok(Self::Portion(pairs.span(span)?, portion.parse()?)),
            (span, _) => span.map(Self::Span),
        }
    }

    /// The rows of a causal trace, in reading order.
    pub(super) fn around(span: usize) -> Vec<Self> {
        let portions = Portion::ALL.iter().map(|&portion| Self::Portion(span, portion));
        let after = [Self::Next(span), Self::Further(span), Self::Readout];
        [Self::Before(span)].into_iter().chain(portions).chain(after).collect()
    }

    /// What tables call these tokens, unless they are a position.
    pub(super) fn name(self, spans: &[String]) -> Option<String> {
        Some(match self {
            Self::Position(_) => return None,
            Self::Span(span) => spans[span].clone(),
            Self::Portion(span, portion) => format!("{}:{portion}", spans[span]),
            Self::Readout => "readout".to_owned(),
            Self::Before(_) => "earlier tokens".to_owned(),
            Self::Next(_) => "next token".to_owned(),
            Self::Further(_) => "further tokens".to_owned(),
        })
    }

    /// The indices of these tokens in one prompt.
    pub(crate) fn own(self, pair: &Pair, side: Side) -> Vec<usize> {
        let (prompt, span) = (pair.prompt(side), |span: usize| pair.span(side, span));
        let length = prompt.tokens().len();
        let within = |range: std::ops::Range<usize>| {
            Vec::from_iter(range.filter(|index| *index < length && !prompt.readouts.contains(index)))
        };
        let after = |named: usize| span(named).last().map_or(length, |last| last + 1);
        match self {
            Self::Position(index) if index >= pair.clean.tokens().len() => Vec::new(),
            Self::Position(index) if side == Side::Clean => vec![index],
            Self::Position(index) => vec![pair.source(Side::Clean, index)],
            Self::Span(named) => span(named).to_vec(),
            Self::Portion(named, portion) => portion.of(span(named)),
            Self::Readout => prompt.readouts.clone(),
            Self::Before(named) => within(0..span(named).first().copied().unwrap_or(0)),
            Self::Next(named) => within(after(named)..after(named) + 1),
            Self::Further(named) => within(after(named) + 1..length),
        }
    }

    /// Those of them that an intervention on a [`Target`] changes.
    pub(super) fn of(self, pair: &Pair, target: Target) -> Vec<usize> {
        let mut tokens = self.own(pair, target.side);
        if target.takes_other_run && pair.alignment.is_some() && !matches!(self, Self::Span(_)) {
            // The first token of a subject is not to be patched with the last token of another.
            let others = self.own(pair, target.side.other());
            tokens.retain(|&index| others.contains(&pair.source(target.side, index)));
        }
        tokens
    }

    /// Where these tokens begin, on average, as a share of the clean prompt; `None` if no pair has them.
    pub(super) fn mean_start(self, pairs: &PairSet) -> Option<f64> {
        let start = |pair: &Pair| {
            Some(*self.own(pair, Side::Clean).first()? as f64 / pair.clean.tokens().len() as f64)
        };
        data::analysis::mean(&Vec::from_iter(pairs.pairs.iter().filter_map(start)))
    }
}

/// The run that an intervention changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub side: Side,
    /// Whether the new values come from the pair's other run.
    pub takes_other_run: bool,
}

impl Target {
    /// The clean run, with no part for the corrupted one.
    pub const CLEAN: Self = Self { side: Side::Clean, takes_other_run: false };
}

impl From<super::Direction> for Target {
    fn from(direction: super::Direction) -> Self {
        let side = if direction == super::Direction::Denoise { Side::Corrupted } else { Side::Clean };
        Self { side, takes_other_run: true }
    }
}
