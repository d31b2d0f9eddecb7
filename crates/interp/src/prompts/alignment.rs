//! Which token of one prompt stands for which token of the other, when they do not line up by position.
//!
//! The words that both prompts have are matched first. Between them lie stretches that differ, such as two names. In a
//! stretch the first tokens are matched, and the rest from the end, since a phrase's meaning gathers at its last token.

use std::ops::Range;

use ndarray::Array2;

/// Past this many pairs of words between the common start and end, all of them are one stretch.
const MAX_COMPARISONS: usize = 1 << 20;
/// What a match is worth, against 1 for each word without a partner. Names move about; the words around them do not.
const MATCH_IN_SPAN: i32 = 1;
const MATCH_OUTSIDE: i32 = 3;

/// One of a pair's two prompts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Clean,
    Corrupted,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Clean, Self::Corrupted];

    #[must_use]
    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }
}

/// How the prompts of a pair correspond, if not position by position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alignment {
    /// For each token of the clean prompt, and of the corrupted one, the token of the other that stands for it.
    pub sources: [Vec<usize>; 2],
    /// The corrupted prompt's token indices in each span.
    pub corrupted_spans: Vec<Vec<usize>>,
}

/// A prompt as the alignment sees it.
pub(super) struct Words<'a> {
    pub tokens: &'a [u32],
    /// The first token of each word, and then the number of tokens.
    pub starts: Vec<usize>,
    /// The tokens of each span that the user named; none if the span is not named in this prompt.
    pub spans: Vec<Vec<usize>>,
}

/// Some tokens of the clean prompt, and those of the corrupted prompt that take their place.
type Stretch = [Range<usize>; 2];

impl<'a> Words<'a> {
    /// `offsets` are each token's bytes in `text`.
    pub fn new(tokens: &'a [u32], text: &str, offsets: &[Range<usize>], spans: Vec<Vec<usize>>) -> Self {
        let continues = |index: usize| {
            let start = offsets[index].start;
            let is_in_word = text.split_at_checked(start).is_none_or(|(before, after)| {
                before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)
            });
            !offsets[index].is_empty() && (is_in_word || start < offsets[index - 1].end)
        };
        let starts = (0..tokens.len()).filter(|&index| index == 0 || !continues(index));
        Self { tokens, starts: starts.chain([tokens.len()]).collect(), spans }
    }

    fn count(&self) -> usize {
        self.starts.len() - 1
    }

    fn word(&self, word: usize) -> &[u32] {
        &self.tokens[self.starts[word]..self.starts[word + 1]]
    }

    fn is_in_span(&self, token: usize) -> bool {
        self.spans.iter().any(|span| span.binary_search(&token).is_ok())
    }

    /// Whether one span holds both this token and the one before it.
    fn is_within_span(&self, token: usize) -> bool {
        self.spans.iter().any(|span| span.binary_search(&token).is_ok_and(|place| place > 0))
    }
}

/// The [`Alignment::sources`] of two prompts, or `None` if they line up by position. Prompts of equally many tokens do,
/// unless they differ only within spans whose lengths differ, or unless `must_shift`.
pub(super) fn align(clean: &Words<'_>, corrupted: &Words<'_>, must_shift: bool) -> Option<[Vec<usize>; 2]> {
    let is_in_both = |(own, other): &(&Vec<usize>, &Vec<usize>)| !own.is_empty() && !other.is_empty();
    let in_both = Vec::from_iter(clean.spans.iter().zip(&corrupted.spans).filter(is_in_both));
    let may_stay = !must_shift
        && clean.tokens.len() == corrupted.tokens.len()
        && in_both.iter().all(|(own, other)| own == other);
    let keeps_template = |source: &dyn Fn(usize) -> usize| {
        (0..clean.tokens.len())
            .all(|index| clean.is_in_span(index) || clean.tokens[index] == corrupted.tokens[source(index)])
    };
    if may_stay && (clean.spans.iter().all(Vec::is_empty) || keeps_template(&|index| index)) {
        return None;
    }
    let mut sources = [clean, corrupted].map(|prompt| vec![0; prompt.tokens.len()]);
    let whole = |span: &[usize]| span[0]..span[span.len() - 1] + 1;
    let named = in_both.iter().map(|(own, other)| [whole(own), whole(other)]);
    for stretch in stretches(clean, corrupted).into_iter().chain(named) {
        match_stretch([clean, corrupted], stretch, &mut sources);
    }
    let is_by_position = sources.iter().all(|sources| sources.iter().copied().eq(0..clean.tokens.len()));
    let stays = is_by_position || may_stay && !keeps_template(&|index| sources[0][index]);
    (!stays).then_some(sources)
}

/// The words that the prompts have in common, in order: their common start and end, and the best matches between.
fn common_words(clean: &Words<'_>, corrupted: &Words<'_>) -> Vec<[usize; 2]> {
    let (counts, is_same) =
        ([clean.count(), corrupted.count()], |[a, b]: [usize; 2]| clean.word(a) == corrupted.word(b));
    let (fewer, from_end) = (counts[0].min(counts[1]), |back: usize| counts.map(|count| count - 1 - back));
    let start = (0..fewer).take_while(|&word| is_same([word; 2])).count();
    let end = (0..fewer - start).take_while(|&back| is_same(from_end(back))).count();
    let mut common = Vec::from_iter((0..start).map(|word| [word; 2]));

    let [rows, columns] = counts.map(|count| count - start - end);
    if rows * columns <= MAX_COMPARISONS {
        let worth = |a: usize, b: usize| match is_same([start + a, start + b]) {
            true if clean.is_in_span(clean.starts[start + a]) => MATCH_IN_SPAN,
            true => MATCH_OUTSIDE,
            false => 0,
        };
        // Needleman and Wunsch's table: the best score of the words from `a` and from `b` on.
        let mut best =
            Array2::from_shape_fn((rows + 1, columns + 1), |(a, b)| -((rows - a + columns - b) as i32));
        for (a, b) in (0..rows).rev().flat_map(|a| (0..columns).rev().map(move |b| (a, b))) {
            best[[a, b]] =
                (best[[a + 1, b + 1]] + worth(a, b)).max(best[[a + 1, b]].max(best[[a, b + 1]]) - 1);
        }
        let (mut a, mut b) = (0, 0);
        while a < rows && b < columns {
            if best[[a, b]] == best[[a + 1, b + 1]] + worth(a, b) {
                common.extend((worth(a, b) > 0).then_some([start + a, start + b]));
                (a, b) = (a + 1, b + 1);
            } else if best[[a, b]] == best[[a + 1, b]] - 1 {
                a += 1;
            } else {
                b += 1;
            }
        }
    }
    common.extend((0..end).rev().map(from_end));
    common
}

/// Cuts both prompts into stretches. Between two common words, equally many words go one by one, and others as a whole.
fn stretches(clean: &Words<'_>, corrupted: &Words<'_>) -> Vec<Stretch> {
    let (mut cuts, counts) = (vec![[0, 0]], [clean.count(), corrupted.count()]);
    for [a, b] in common_words(clean, corrupted).into_iter().chain([counts]) {
        let [last_a, last_b] = cuts[cuts.len() - 1];
        if a - last_a == b - last_b {
            cuts.extend((last_a + 1..=a).zip(last_b + 1..).map(<[usize; 2]>::from));
        } else {
            cuts.push([a, b]);
        }
        cuts.extend(([a, b] != counts).then_some([a + 1, b + 1]));
    }
    let cuts = Vec::from_iter(cuts.into_iter().map(|[a, b]| [clean.starts[a], corrupted.starts[b]]));
    // Words that only one prompt has stay with the rest of their span, and at the very end with the word before.
    let is_one_sided = |first: usize| (0..2).any(|side| cuts[first][side] == cuts[first + 1][side]);
    let is_kept = |&cut: &usize| {
        if cut == 0 || cut == cuts.len() - 1 {
            return true;
        }
        let splits_span = (is_one_sided(cut - 1) || is_one_sided(cut)) && clean.is_within_span(cuts[cut][0]);
        !(splits_span || is_one_sided(cut) && cut + 2 == cuts.len())
    };
    let kept = Vec::from_iter((0..cuts.len()).filter(is_kept).map(|cut| cuts[cut]));
    kept.windows(2).map(|ends| [0, 1].map(|side| ends[0][side]..ends[1][side])).collect()
}

/// Fills in the sources of a stretch's tokens. A token without a partner takes the next one that has been matched.
fn match_stretch(prompts: [&Words<'_>; 2], stretch: Stretch, sources: &mut [Vec<usize>; 2]) {
    let (clean, longer) = (prompts[0], usize::from(stretch[1].len() > stretch[0].len()));
    let (long, short) = (stretch[longer].clone(), stretch[1 - longer].clone());
    if short.is_empty() {
        // Inserted words must not become a part of the span that follows them.
        let avoids_next = short.start > 0 && clean.is_in_span(stretch[0].end);
        return sources[longer][long].fill(short.start - usize::from(avoids_next));
    }
    let [own, other] = [0, 1].map(|side| &prompts[side].tokens[stretch[side].clone()]);
    let common = own.iter().zip(other).take_while(|(a, b)| a == b).count();
    let opens_span = clean.is_within_span(stretch[0].end) && !clean.is_within_span(stretch[0].start);
    let from_start = common.max(1).min(short.len() - 1).max(usize::from(opens_span));
    sources[longer][long.clone()].fill(short.start + from_start.min(short.len() - 1));
    for (place, token) in short.clone().enumerate() {
        let partner = long.start + place + if place < from_start { 0 } else { long.len() - short.len() };
        (sources[1 - longer][token], sources[longer][partner]) = (partner, token);
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use data::random::{Purpose, stream};

    /// Every letter is a token, and a word in capitals is a span.
    fn sources(clean: &str, corrupted: &str) -> Option<[Vec<usize>; 2]> {
        let [clean, corrupted] = [clean, corrupted].map(|text| {
            let letters = Vec::from_iter(text.char_indices().filter(|&(_, letter)| letter != ' '));
            let tokens = Vec::from_iter(letters.iter().map(|(_, letter)| letter.to_ascii_lowercase() as u32));
            let indices = Vec::from_iter(0..letters.len());
            let is_named = |index: usize| letters[index].1.is_uppercase();
            let spans = indices.chunk_by(|&a, &b| is_named(a) == is_named(b)).filter(|run| is_named(run[0]));
            let offsets = Vec::from_iter(letters.iter().map(|&(at, _)| at..at + 1));
            (text, tokens, offsets, Vec::from_iter(spans.map(<[usize]>::to_vec)))
        });
        let words = [&clean, &corrupted]
            .map(|(text, tokens, offsets, spans)| Words::new(tokens, text, offsets, spans.clone()));
        align(&words[0], &words[1], false)
    }

    #[test]
    fn each_token_gets_the_one_that_a_reader_would_choose() {
        for (clean, corrupted, expected) in [
            // Names of other lengths: first to first, and last to last.
            ("t ABCD i", "t xy i", ["txyyyi", "tADi"]),
            ("A i", "xyz i", ["zi", "AAAi"]),
            ("t A B i", "t xyz b i", ["txbi", "tAAABi"]),
            // The words between two changes are matched, whatever the names do.
            ("w AB n C g", "w c n abd g", ["wccndg", "wBnCCCg"]),
            ("AB n C g", "x n yz g", ["xxnzg", "BnCCg"]),
            ("t A B n C g", "t c n a bd g", ["tccndg", "tBnCCCg"]),
            // A span keeps the words that only it has, and gains none.
            ("t A B C i", "t a b i", ["tabbi", "tACi"]),
            ("A l x", "a n l x", ["alx", "Allx"]),
            ("t A l", "t n a l", ["tal", "ttAl"]),
            // Both prompts are read at their last tokens.
            ("a b", "a b c", ["ac", "abb"]),
            // Spans that are named in both prompts may be neighbours.
            ("t A o BC i", "t XY p Z i", ["tYpZZi", "tAAoCi"]),
        ] {
            let letters = [corrupted, clean].map(|text| Vec::from_iter(text.replace(' ', "").chars()));
            let found = sources(clean, corrupted).unwrap();
            let shown =
                [0, 1].map(|side| String::from_iter(found[side].iter().map(|&index| letters[side][index])));
            assert_eq!(shown, expected, "{clean} | {corrupted}");
        }
    }

    #[test]
    fn prompts_of_one_length_stay_by_position_unless_their_spans_say_otherwise() {
        for (clean, corrupted) in [("ab n c g", "x n yz g"), ("A n B g", "b n a g"), ("AB n C g", "x n yz h")]
        {
            assert_eq!(sources(clean, corrupted), None, "{clean} | {corrupted}");
        }
    }

    #[test]
    fn any_two_prompts_are_aligned_in_order_and_end_together() {
        let mut random = stream(0, Purpose::TextPair, [0, 0]);
        let mut text = |letters: &[u8]| {
            let rest = (0..random.random_range(0..9)).map(|_| letters[random.random_range(0..letters.len())]);
            String::from_iter([b'a'].into_iter().chain(rest).map(char::from))
        };
        for _ in 0..2000 {
            let (clean, corrupted) = (text(b"abAB  "), text(b"abc  "));
            let Some(found) = sources(&clean, &corrupted) else { continue };
            for side in 0..2 {
                assert!(found[side].is_sorted(), "{clean} | {corrupted}");
                assert_eq!(found[side].last(), Some(&(found[1 - side].len() - 1)), "{clean} | {corrupted}");
            }
        }
    }
}
