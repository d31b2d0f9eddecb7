//! Tests that a study left open, repeated on more seeds, all of them fresh.

use super::{Evidence, criteria::Tests, sample::Studies};

/// Each study that has a follow-up, and that follow-up, which trains only one of the models.
const FOLLOW_UPS: [(&str, &str); 3] =
    [("deep", "deep-follow-up"), ("minimal", "minimal-follow-up"), ("composition", "composition-follow-up")];

/// Runs `tests` on a study, and on its follow-up if that has run. The tests must be of the model that the follow-up
/// trains. The follow-up then counts alone, whatever either study finds: pooling would bring back the seeds for which
/// the test was chosen.
pub(super) fn followed_up(
    studies: &Studies<'_>,
    study: &'static str,
    tests: impl Fn(&'static str) -> Tests,
) -> Tests {
    let first = tests(study)?;
    match FOLLOW_UPS.into_iter().find(|&(followed, _)| followed == study) {
        Some((_, follow_up)) if studies.has_run(follow_up)? => {
            Ok(first.into_iter().map(Evidence::supersede).chain(tests(follow_up)?).collect())
        }
        _ => Ok(first),
    }
}
