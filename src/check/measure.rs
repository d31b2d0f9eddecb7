//! The numbers that a baseline can guard, by name.

use serde::Serialize;
use serde_json::json;

use data::{
    Result,
    analysis::{
        mean,
        range::{self, Range},
    },
};
use train::runs::Snapshot;

/// The section of the span signatures, whose names are the user's own.
pub(super) const SIGNATURES: &str = "signature";

pub(super) struct Measurement {
    pub name: String,
    pub value: f64,
    /// A rule may name it, but a new baseline leaves it out.
    pub is_summary: bool,
}

impl Measurement {
    pub fn new(name: impl Into<String>, value: f64) -> Self {
        Self { name: name.into(), value, is_summary: false }
    }
}

/// Which of the measures that need extra forward passes are taken.
#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    /// The measures that a new baseline holds.
    Usual,
    /// The measures that a saved baseline names.
    Named(&'a [&'a str]),
}

impl Wanted<'_> {
    /// Whether to take the measures whose names begin with `start`.
    pub fn has(self, start: &str, is_usual: bool) -> bool {
        match self {
            Self::Usual => is_usual,
            Self::Named(names) => names.iter().any(|name| name.starts_with(start)),
        }
    }
}

/// The first part of a measure's name, which is its section in the file.
pub(super) fn section_of(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

/// The values that the measures of a section can take. Format 1 knew fewer ranges, and its files must still open.
pub(super) fn range_of(section: &str, format: i64) -> Range {
    match section {
        "accuracy" | "attention_cosine" => range::SHARE,
        "previous_clause_mass" | "first_clause_mass" | "first_clause_concentration" => range::SHARE,
        "previous_token" | "next_token" | "duplicate_token" | "first_token" | "separator" => range::SHARE,
        "attention_cosine_centered" => range::CORRELATION,
        "loss" => range::NOT_NEGATIVE,
        "entropy" if format == 1 => range::NOT_NEGATIVE,
        _ if format == 1 => range::ANY,
        "induction" | "label_probability" | "probability" | SIGNATURES => range::SHARE,
        "probability_difference" => range::CORRELATION,
        "log_probability" => f64::NEG_INFINITY..=0.0,
        "kl" => range::NOT_NEGATIVE,
        // Uniform attention over the longest text whose attention is computed has a little over 10 nats.
        "entropy" => 0.0..=10.1,
        _ => range::ANY,
    }
}

/// One score in one layer: each head's value, and their mean under the layer's own name.
pub(super) fn by_head(score: &str, layer: usize, heads: &[f64]) -> Vec<Measurement> {
    let (name, has_several) = (format!("{score}.layer{layer}"), heads.len() > 1);
    let head = |(&value, head): (&f64, usize)| Measurement {
        name: format!("{name}.head{head}"),
        value,
        is_summary: !has_several,
    };
    let whole = mean(heads).map(|value| Measurement { name: name.clone(), value, is_summary: has_several });
    whole.into_iter().chain(heads.iter().zip(1..).map(head)).collect()
}

/// The attention cosine between the ends of two experiences. A new baseline holds it for each experience and the
/// next, up to the step that is measured; a rule may name any two. Given the numbers of two experiences, `measure`
/// returns each layer's plain and centred cosine.
pub(super) fn compared_ends(
    snapshots: &[Snapshot],
    last_step: u64,
    wanted: Wanted<'_>,
    measure: impl Fn([usize; 2]) -> Result<Vec<[Option<f64>; 2]>>,
) -> Result<Vec<Measurement>> {
    const SECTIONS: [&str; 2] = ["attention_cosine", "attention_cosine_centered"];
    let ends = Vec::from_iter(snapshots.iter().filter(|snapshot| snapshot.ends_experience()));
    let mut values = Vec::new();
    for (index, from) in ends.iter().enumerate() {
        for (skipped, to) in ends[index + 1..].iter().enumerate() {
            let start = |section: &str| format!("{section}.from{}_to{}.", from.trained_on, to.trained_on);
            let is_usual = skipped == 0 && to.step <= last_step;
            if !SECTIONS.iter().any(|section| wanted.has(&start(section), is_usual)) {
                continue;
            }
            let layers = measure([from.trained_on, to.trained_on])?;
            for (kind, section) in SECTIONS.into_iter().enumerate() {
                values.extend(layers.iter().zip(1usize..).filter_map(|(cosines, layer)| {
                    Some(Measurement::new(format!("{}layer{layer}", start(section)), cosines[kind]?))
                }));
            }
        }
    }
    Ok(values)
}

/// The names of the scores that uniform attention has. Any other is undefined on these inputs.
pub(super) fn defined(uniform: impl Serialize) -> Vec<String> {
    let scores = json!(uniform);
    scores
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, level)| level.is_number())
        .map(|(name, _)| name.clone())
        .collect()
}

pub(super) fn score_of(scores: impl Serialize, name: &str) -> f64 {
    json!(scores)[name].as_f64().unwrap_or(f64::NAN)
}
