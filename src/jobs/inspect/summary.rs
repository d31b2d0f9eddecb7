//! The main findings on a unit, in a sentence each.

use super::report::{InspectReport, PairFindings, TextFindings};
use crate::jobs::{
    causal::{estimate, in_words},
    common::text::number,
};
use interp::{dictionary::FitReport, units::AnyUnit};

/// A head is said to copy or suppress a kind of token if it does so for this share of them,
const MIN_COPIED: f64 = 0.5;
/// and if chance would give that share less often than this.
const MAX_BY_CHANCE: f64 = 1e-3;

/// A share in per cent, with more digits if it is small.
pub(super) fn percent(share: f64) -> String {
    let digits = if share > 0.0 { (1.0 - (100.0 * share).log10().floor()).max(0.0) as usize } else { 0 };
    format!("{:.digits$}%", 100.0 * share)
}

impl InspectReport<'_> {
    /// `copies` or `suppresses`, whichever the head does to the larger share of some kind of token.
    pub fn copying_verdict(&self) -> Option<&'static str> {
        let chance = self.chance_of_copying()?;
        // Chernoff's bound on the binomial tail, so that a few tokens of a tiny vocabulary prove nothing.
        let by_chance = |share: f64, tokens: usize| {
            ((chance / share).powf(share) * ((1.0 - chance) / (1.0 - share)).powf(1.0 - share))
                .powi(tokens as i32)
        };
        let shares = self
            .copying()
            .iter()
            .flat_map(|row| [("copies", row.copied, row.tokens), ("suppresses", row.suppressed, row.tokens)]);
        let clear = shares
            .filter(|&(_, share, tokens)| share >= MIN_COPIED && by_chance(share, tokens) < MAX_BY_CHANCE);
        clear.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(verdict, ..)| verdict)
    }

    /// The main findings, as sentences.
    pub fn summary(&self) -> Vec<String> {
        let unit = &self.unit;
        let weights = match &self.circuits {
            Some(circuits) => circuits.copying_score.map(|score| {
                let Some(verdict) = self.copying_verdict() else {
                    return format!("By its weights, {unit} neither copies nor suppresses most tokens of any kind (copying score {score:.2}).");
                };
                let shares = circuits.copying.iter().map(|row| {
                    let kind = match row.kind {
                        "all" => "common tokens",
                        "capitalised" => "capitalised words such as names",
                        "lower-case" => "lower-case words",
                        "answers" => "the pairs' answers",
                        kind => kind,
                    };
                    format!("{} of {kind}", percent(if verdict == "copies" { row.copied } else { row.suppressed }))
                });
                format!("{unit} {verdict} tokens that it attends to (copying score {score:.2}): {}.", Vec::from_iter(shares).join(", "))
            }),
            None => self.tokens.promoted.first().map(|_| {
                let first = Vec::from_iter(self.tokens.promoted.iter().take(3).map(|row| self.entry(row)));
                format!("When its activation is positive, {unit} most promotes {}.", first.join(", "))
            }),
        };
        let texts = self.texts.as_ref().map(|TextFindings { source, scanned, .. }| {
            let how = if self.circuits.is_some() {
                " (attends mostly past the first and special tokens)"
            } else {
                ""
            };
            let (share, tokens) = (percent(scanned.firing_rate), scanned.tokens);
            let start = match unit {
                AnyUnit::Remainder(_) => format!("On {tokens} tokens of {source}, its norm"),
                _ if unit.is_direction() => {
                    format!("It is positive on {share} of {tokens} tokens of {source}. Its activation")
                }
                _ => format!("It fires{how} on {share} of {tokens} tokens of {source}. Its activation"),
            };
            format!(
                "{start} has a mean of {}, and goes from {} to {}.",
                number(scanned.mean),
                number(f64::from(scanned.lowest)),
                number(f64::from(scanned.highest))
            )
        });
        let pairs = self.pairs.as_ref().map(|PairFindings { set, measured, role }| {
            format!(
                "On {} pairs of {}, it adds {}{} directly to a {} of {:.3}.{}",
                set.pairs.len(),
                set.source,
                if measured.is_exact { "" } else { "an estimated " },
                estimate(measured.direct),
                in_words(measured.objective),
                measured.untouched.clean.mean,
                role.as_ref().map(|role| format!(" Its role there: {}.", role.label)).unwrap_or_default()
            )
        });
        [weights, texts, pairs, self.fit.as_ref().map(FitReport::sentence)].into_iter().flatten().collect()
    }
}
