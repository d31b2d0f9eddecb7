//! Subject-verb agreement across a second noun. In the corrupted prompt the subject has the other number.

use rand::{Rng, RngExt, seq::IndexedRandom};

use super::{TextPair, Wording};

/// Each has a plural in s.
const NOUNS: &[&str] = &[
    "pilot", "teacher", "doctor", "farmer", "author", "student", "singer", "driver", "lawyer", "soldier",
    "worker", "officer", "player", "artist", "manager", "customer", "guard", "nurse", "actor", "boy", "girl",
    "dancer", "judge", "writer",
];
const PREPOSITIONS: &[&str] = &["near", "behind", "beside", "with"];
const ADJECTIVES: &[&str] = &["tall", "young", "tired", "happy", "late", "quiet", "angry", "famous"];

pub(super) fn draw(wording: &Wording<'_>, random: &mut impl Rng) -> Option<TextPair> {
    let (preposition, adjective) = (wording.word(PREPOSITIONS, random)?, wording.word(ADJECTIVES, random)?);
    // Each noun in a random number, and then in the other.
    let mut noun = || {
        let stem = NOUNS.choose(random)?;
        let mut forms = [(stem.to_string(), " is"), (format!("{stem}s"), " are")];
        forms.rotate_left(random.random_range(0..2));
        forms
            .iter()
            .all(|(form, _)| (wording.encode)(&format!(" {form}")).len() == 1)
            .then_some((stem, forms))
    };
    let ((stem, subjects), (other_stem, [(attractor, _), _])) = (noun()?, noun()?);
    let (link, ending) = (format!(" {preposition} the "), format!(" {adjective}."));
    let [(clean, spans), (corrupted, _)] = subjects.each_ref().map(|(subject, _)| {
        wording.write(&[("", "The "), ("subject", subject), ("", &link), ("attractor", &attractor)], &ending)
    });
    let answers = subjects.map(|(_, verb)| vec![verb.to_owned()]);
    (stem != other_stem).then(|| TextPair {
        prompts: [clean, corrupted],
        answers,
        spans,
        ..TextPair::default()
    })
}
