//! One problem: a chain of clauses, and the order in which they are shown.

use super::{Element, Group};

/// The number of variable names, `a` to `z`.
pub(super) const LETTERS: usize = 26;

/// The longest chain: each clause needs a letter of its own.
pub const MAX_CLAUSES: usize = LETTERS;

pub(super) fn letter(variable: usize) -> char {
    char::from(b'a' + variable as u8)
}

/// A chain a1 = x1, at = a(t-1) ∘ xt. Its slices are in chain order unless they say otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chain {
    variables: Vec<usize>,
    factors: Vec<Element>,
    values: Vec<Element>,
    shown: Vec<usize>,
}

impl Chain {
    pub(crate) fn new(
        group: &Group,
        variables: Vec<usize>,
        factors: Vec<Element>,
        shown: Vec<usize>,
    ) -> Self {
        let product = |value: &mut Element, &factor: &Element| {
            *value = group.compose(*value, factor);
            Some(*value)
        };
        let values = factors.iter().scan(group.identity(), product).collect();
        Self { variables, factors, values, shown }
    }

    /// The number of clauses.
    pub fn clauses(&self) -> usize {
        self.variables.len()
    }

    /// Each clause's variable, as an index into the alphabet.
    pub fn variables(&self) -> &[usize] {
        &self.variables
    }

    /// The name of the variable at a chain index.
    pub fn variable_name(&self, index: usize) -> String {
        letter(self.variables[index]).to_string()
    }

    /// x1, …, xT: the root's value, then each later clause's relation.
    pub fn factors(&self) -> &[Element] {
        &self.factors
    }

    /// The answers a1, …, aT.
    pub fn values(&self) -> &[Element] {
        &self.values
    }

    /// The chain index of the clause shown first, second, and so on.
    pub fn shown(&self) -> &[usize] {
        &self.shown
    }

    /// The clause at a chain index, as the paper writes it.
    pub fn clause_text(&self, index: usize, group: &Group) -> String {
        let (variable, factor) = (self.variable_name(index), group.name(self.factors[index]));
        match index {
            0 => format!("{variable} = {factor}"),
            _ => format!("{variable} = {} * {factor}", self.variable_name(index - 1)),
        }
    }

    /// The whole chain in the order shown; [`Chain::parse`] reads it back.
    pub fn text(&self, group: &Group) -> String {
        self.shown.iter().map(|&index| self.clause_text(index, group)).collect::<Vec<_>>().join(", ")
    }
}
