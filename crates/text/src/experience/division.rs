//! Telling duplicates apart from new examples, to hold out a share and to count what training and tests have in common.

use std::borrow::Cow;

use rand::Rng;
use unicode_normalization_alignments::UnicodeNormalization;

use super::file::Place;
use data::random::{Purpose, stable_hash, stream};
use interp::prompts::TextExample;

/// Unicode can write `é` as one letter, or as `e` and an accent. This gives both the first form.
pub(super) fn composed(word: &str) -> Cow<'_, str> {
    if word.is_ascii() { word.into() } else { word.nfc().map(|(letter, _)| letter).collect() }
}

/// The same for examples that have the same words, whatever their spacing, spans or labels.
pub(super) fn key_of(example: &TextExample) -> u64 {
    stable_hash(example.words().map(|word| stable_hash(composed(word).bytes().map(u64::from))))
}

/// A file's rows, each with its key.
#[derive(Clone, Default)]
pub(super) struct KeyedRows {
    pub places: Vec<Place>,
    pub keys: Vec<u64>,
}

impl KeyedRows {
    pub fn push(&mut self, place: Place, key: u64) {
        self.places.push(place);
        self.keys.push(key);
    }

    /// Takes out a share of the distinct examples, each with all its copies; `None` if there are fewer than two. Which
    /// examples those are does not depend on the order of the rows.
    pub fn hold_out(&mut self, share: f64, seed: u64) -> Option<Self> {
        let salt = stream(seed, Purpose::Holdout, [0, 0]).next_u64();
        let rank = |key: u64| stable_hash([salt, key]);
        let mut ranks = Vec::from_iter(self.keys.iter().copied().map(rank));
        ranks.sort_unstable();
        ranks.dedup();
        let most = ranks.len().checked_sub(1).filter(|&most| most > 0)?;
        let first_kept = ranks[((share * ranks.len() as f64).round() as usize).clamp(1, most)];
        drop(ranks);
        let (mut held_out, mut keys) = (Self::default(), self.keys.iter());
        self.places.retain(|&place| {
            let held_key = keys.next().filter(|&&key| rank(key) < first_kept);
            held_key.inspect(|&&key| held_out.push(place, key)).is_none()
        });
        self.keys.retain(|&key| rank(key) >= first_kept);
        Some(held_out)
    }
}

/// How many of the test keys are among the training keys of any experience. Each list of those is sorted.
pub(super) fn count_seen(test: &[u64], training: &[Vec<u64>]) -> usize {
    test.iter().filter(|key| training.iter().any(|keys| keys.binary_search(key).is_ok())).count()
}
