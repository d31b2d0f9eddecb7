//! What a circuit's heads attend to, in a word or two.

use serde::Serialize;

use data::Result;
use hub::Checkpoint;
use model::HeadName;

/// A head is named after a pattern only if at least this share of its attention follows the pattern.
const MIN_SCORE: f64 = 0.3;
const PROMPTS: usize = 8;

/// The attention pattern that best describes a head.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Behaviour {
    /// The head, such as `L5H5`.
    pub name: String,
    /// The pattern, such as `induction`.
    pub behaviour: &'static str,
    /// The share of the head's attention that follows the pattern.
    pub score: f64,
}

impl Behaviour {
    /// A head's strongest pattern, if it is strong enough to be named.
    pub fn strongest(head: HeadName, patterns: &[(&'static str, Option<f64>)]) -> Option<Self> {
        let scored = patterns.iter().filter_map(|&(pattern, score)| Some((pattern, score?)));
        let (behaviour, score) = scored.max_by(|a, b| a.1.total_cmp(&b.1))?;
        (score >= MIN_SCORE).then(|| Self { name: head.to_string(), behaviour, score })
    }
}

/// The heads that give 0.3 or more of their attention to the previous or the next token, to a duplicate, or by
/// induction, on random tokens that repeat.
pub fn behaviours(checkpoint: &Checkpoint) -> Result<Vec<Behaviour>> {
    let heads = crate::observe::attention(checkpoint, &checkpoint.repeated_tokens(PROMPTS, 1)?, 1)?.heads;
    let named = heads.iter().filter_map(|row| {
        let patterns = [
            ("previous token", row.scores.previous_token),
            ("next token", row.scores.next_token),
            ("duplicate", row.scores.duplicate_token),
            ("induction", row.scores.induction),
        ];
        Behaviour::strongest(HeadName::new(row.layer, row.head), &patterns)
    });
    Ok(named.collect())
}
