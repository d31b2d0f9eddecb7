//! Indirect object identification (Wang et al., arXiv 2211.00593). The corrupted prompt repeats the other name.

use rand::{Rng, RngExt};

use super::{TextPair, Wording};

const NAMES: &[&str] = &[
    "Adam", "Alice", "Amy", "Andrew", "Anna", "Ben", "Brian", "Charles", "Daniel", "David", "Edward",
    "Emily", "Emma", "Eric", "George", "Helen", "Henry", "Jack", "James", "Jane", "Jason", "John", "Julia",
    "Kate", "Kevin", "Laura", "Linda", "Lisa", "Lucy", "Maria", "Martin", "Mary", "Michael", "Paul", "Peter",
    "Rachel", "Robert", "Sarah", "Simon", "Susan", "Thomas", "Tom",
];
const OPENINGS: &[&str] = &["When", "After"];
const MOVES: &[&str] = &["went", "came", "drove", "walked", "got"];
const PLACES: &[&str] =
    &["park", "store", "school", "office", "station", "market", "library", "beach", "garden", "hotel"];
const GIFTS: &[&str] = &["gave", "handed", "passed", "offered"];
const THINGS: &[&str] =
    &["book", "drink", "ring", "ticket", "letter", "bag", "ball", "map", "key", "sandwich"];

pub(super) fn draw(wording: &Wording<'_>, random: &mut impl Rng) -> Option<TextPair> {
    let words =
        [NAMES, NAMES, OPENINGS, MOVES, PLACES, GIFTS, THINGS].map(|words| wording.word(words, random));
    let [Some(subject), Some(object), Some(opening), Some(moved), Some(place), Some(gave), Some(thing)] =
        words
    else {
        return None;
    };
    let (middle, end) = (format!(" {moved} to the {place}, "), format!(" {gave} a {thing} to"));
    let mut names = [("first subject", subject), ("indirect object", object)];
    names.rotate_left(random.random_range(0..2));
    let write = |giver| {
        let pieces = [
            ("", opening),
            ("", " "),
            names[0],
            ("", " and "),
            names[1],
            ("", &middle),
            ("second subject", giver),
            ("", &end),
        ];
        wording.write(&pieces, ".")
    };
    let ((clean, mut spans), (corrupted, _)) = (write(subject), write(object));
    spans[..2].sort_by(|a, b| a.0.cmp(&b.0));
    let answers = [object, subject].map(|name| vec![format!(" {name}")]);
    (subject != object).then(|| TextPair {
        prompts: [clean, corrupted],
        answers,
        spans,
        ..TextPair::default()
    })
}
