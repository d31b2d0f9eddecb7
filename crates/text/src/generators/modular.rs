//! Modular arithmetic: `12 + 47 =` is followed by ` 6`, modulo 53.

use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{Generate, check_range, writer::Writer};
use data::{
    Result,
    error::require,
    names::named_enum,
    random::{Purpose, stream},
};
use interp::{observe::Signature, prompts::TextExample};
use lego::task::Split;

named_enum! {
    pub enum Operation as "operation" {
        Add = "add",
        Subtract = "subtract",
        Multiply = "multiply",
    }
}

/// The keys of `task = "modular"`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Modular {
    pub modulus: usize,
    pub operation: Operation,
    /// The share of the operation's table that is trained on. The rest is the test.
    pub train_share: f64,
}

impl Default for Modular {
    fn default() -> Self {
        Self { modulus: 53, operation: Operation::Add, train_share: 0.5 }
    }
}

impl Modular {
    pub(super) fn check(&self) -> Result<()> {
        check_range("modulus", self.modulus, 2..=1000)?;
        let share = self.train_share;
        require!(share > 0.0 && share < 1.0, "`train_share` must be above 0 and below 1, not {share}");
        Ok(())
    }

    /// Every operation holds out the same operands, so no experience trains on the operands of another's test.
    pub(super) fn open(&self, seed: u64) -> OperationTable {
        let numbers = 0..self.modulus as u16;
        let mut train = Vec::from_iter(numbers.clone().flat_map(|a| numbers.clone().map(move |b| [a, b])));
        train.shuffle(&mut stream(seed, Purpose::OperandOrder, [0, 0]));
        let trained = (self.train_share * train.len() as f64).round() as usize;
        let test = train.split_off(trained.clamp(1, train.len() - 1));
        OperationTable { task: self.clone(), train, test }
    }

    pub(super) fn signatures() -> Vec<Signature> {
        vec![Signature::new("first_operand", "last", "a"), Signature::new("second_operand", "last", "b")]
    }

    fn example(&self, operands: [u16; 2]) -> TextExample {
        let [a, b] = operands.map(usize::from);
        let (sign, result) = match self.operation {
            Operation::Add => ("+", a + b),
            Operation::Subtract => ("-", a + self.modulus - b),
            Operation::Multiply => ("*", a * b),
        };
        let mut writer = Writer::new();
        writer.named("a", a);
        writer.named("operator", sign);
        writer.named("b", b);
        writer.word("=");
        writer.answer(result % self.modulus)
    }
}

/// The operands on each side of the divide.
#[derive(Debug)]
pub(super) struct OperationTable {
    task: Modular,
    train: Vec<[u16; 2]>,
    test: Vec<[u16; 2]>,
}

impl OperationTable {
    fn operands(&self, split: Split) -> &[[u16; 2]] {
        if split == Split::Train { &self.train } else { &self.test }
    }
}

impl Generate for OperationTable {
    fn count(&self, split: Split) -> usize {
        self.operands(split).len()
    }

    fn example(&self, split: Split, index: usize) -> TextExample {
        self.task.example(self.operands(split)[index])
    }

    /// Two held-out sums that differ in the first operand.
    fn pair(&self, random: &mut ChaCha8Rng) -> Option<[TextExample; 2]> {
        let &[a, b] = self.test.choose(random)?;
        let mut draws = (0..20 * self.task.modulus).filter_map(|_| self.test.choose(random));
        let &other = draws.find(|other| other[0] != a && other[1] == b)?;
        Some([[a, b], other].map(|operands| self.task.example(operands)))
    }
}
