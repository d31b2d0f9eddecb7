//! Induction: random tokens, of which a stretch comes again. Only the stretch's earlier copy tells what follows.

use rand::{RngExt, seq::index::sample};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{Generate, MAX_EXAMPLES, check_range, writer::Writer};
use data::{
    Result,
    error::require,
    random::{Purpose, stream},
};
use interp::{observe::Signature, prompts::TextExample};
use lego::task::Split;

/// The keys of `task = "induction"`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Induction {
    /// How many different words there are: the numbers from 0 up.
    pub words: usize,
    /// The most words in an example.
    pub length: usize,
    pub examples: usize,
    pub test_examples: usize,
}

impl Default for Induction {
    fn default() -> Self {
        Self { words: 64, length: 24, examples: 20_000, test_examples: 500 }
    }
}

impl Induction {
    pub(super) fn check(&self) -> Result<()> {
        check_range("length", self.length, 12..=1024)?;
        check_range("words", self.words, 12..=50_000)?;
        require!(
            self.words >= self.length,
            "`words` must be at least `length`, since only the repeated words come twice"
        );
        check_range("examples", self.examples, 1..=MAX_EXAMPLES)?;
        check_range("test_examples", self.test_examples, 1..=MAX_EXAMPLES)
    }

    pub(super) fn open(&self, seed: u64) -> Repeats {
        Repeats { task: self.clone(), seed }
    }

    pub(super) fn signatures() -> Vec<Signature> {
        vec![
            Signature::new("repeat_to_successor", "repeat", "successor").paired(),
            Signature::new("successor_to_original", "successor", "original").paired(),
            Signature::new("repeat_to_original", "repeat", "original").paired(),
        ]
    }
}

#[derive(Debug)]
pub(super) struct Repeats {
    task: Induction,
    seed: u64,
}

/// The words before the repeat, which all differ.
struct Draw {
    words: Vec<usize>,
    /// Where in `words` the repeated stretch begins, and how long it is.
    start: usize,
    repeated: usize,
    /// A word that is not among `words`.
    unused: usize,
}

impl Repeats {
    /// The stretch's length, its start and the gap after it all vary, so no position or distance gives the answer away.
    fn draw(&self, random: &mut ChaCha8Rng) -> Draw {
        let length = self.task.length;
        let repeated = random.random_range(length / 6 + 1..=length * 5 / 12);
        let spare = length - 2 * repeated;
        // Many tokenizers have other tokens for a text's first word, so the stretch never begins there.
        let start = random.random_range(1..=spare / 2);
        let gap = random.random_range(0..=spare - start);
        let mut words = sample(random, self.task.words, start + repeated + gap + 1).into_vec();
        let unused = words.pop().unwrap_or_default();
        Draw { words, start, repeated, unused }
    }
}

impl Generate for Repeats {
    fn count(&self, split: Split) -> usize {
        if split == Split::Train { self.task.examples } else { self.task.test_examples }
    }

    /// Nothing tells the repeat's first word, so the answer begins at its second.
    fn example(&self, split: Split, index: usize) -> TextExample {
        let Draw { words, start, repeated, .. } =
            self.draw(&mut stream(self.seed, Purpose::RepeatedSegment, [split as u64, index as u64]));
        let mut writer = Writer::new();
        let places = Vec::from_iter(words.iter().map(|word| writer.word(word)));
        for original in start..start + repeated - 1 {
            writer.named("repeat", words[original]);
            writer.span("original", &places[original]);
            writer.span("successor", &places[original + 1]);
            if original == start {
                writer.begin_answer();
            }
        }
        writer.word(words[start + repeated - 1]);
        writer.finish()
    }

    /// The prompts end within the repeat, and differ in the word that followed their last word before.
    fn pair(&self, random: &mut ChaCha8Rng) -> Option<[TextExample; 2]> {
        let Draw { mut words, start, repeated, unused } = self.draw(random);
        let asked = random.random_range(start..start + repeated - 1);
        Some([words[asked + 1], unused].map(|successor| {
            words[asked + 1] = successor;
            let mut writer = Writer::new();
            let places = Vec::from_iter(words.iter().map(|word| writer.word(word)));
            writer.span("original", &places[asked]);
            writer.span("successor", &places[asked + 1]);
            words[start..asked].iter().for_each(|word| _ = writer.word(word));
            writer.named("repeat", words[asked]);
            writer.answer(successor)
        }))
    }
}
