//! What was left out of a user's inputs or cut into pieces, counted for the report.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

/// Why an input is not measured as it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    TooShort,
    TooLong,
    /// The input is measured, but in several pieces.
    Split,
    SameTokens,
    Unaligned,
    /// Patterns of attention cannot be exchanged between such prompts.
    Unequal,
    /// The pair lacks the span that is to get noise.
    NoSpan,
}

impl Reason {
    fn in_words(self) -> &'static str {
        match self {
            Self::TooShort => "skipped as too short to measure",
            Self::TooLong => "left out as longer than the model's positions",
            Self::Split => "split into pieces that the model can read",
            Self::SameTokens => "left out since the clean and the corrupted prompt have the same tokens",
            Self::Unequal => {
                "left out since attention can be patched only between prompts that line up by position"
            }
            Self::NoSpan => "left out for lack of the span that gets the noise",
            Self::Unaligned => "left out since the clean and the corrupted tokens cannot be lined up",
        }
    }
}

/// For each reason, how many inputs it applied to and the first one's name. JSON has only the counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeftOut(BTreeMap<Reason, (usize, String)>);

impl LeftOut {
    /// Counts an input, which messages call `name`.
    pub fn add(&mut self, reason: Reason, name: &str) {
        self.0.entry(reason).or_insert_with(|| (0, name.to_owned())).0 += 1;
    }

    /// Adds the counts of other inputs.
    pub fn include(&mut self, other: &Self) {
        for (&reason, (count, first)) in &other.0 {
            self.0.entry(reason).or_insert_with(|| (0, first.clone())).0 += count;
        }
    }

    pub fn count(&self, reason: Reason) -> usize {
        self.0.get(&reason).map_or(0, |entry| entry.0)
    }

    /// A sentence for each reason, about the inputs from `source`.
    pub fn warnings(&self, source: &str) -> Vec<String> {
        let sentence = |(reason, (count, first)): (&Reason, &(usize, String))| match count {
            1 => format!("In {source}, 1 input was {}: {first}.", reason.in_words()),
            _ => format!("In {source}, {count} inputs were {}; the first is {first}.", reason.in_words()),
        };
        self.0.iter().map(sentence).collect()
    }
}

impl Serialize for LeftOut {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(reason, (count, _))| (reason, count)))
    }
}
