//! One problem: a chain of clauses, and the order in which they are shown.

use super::{Element, Group, words::quoted};

pub const MAX_CLAUSES: usize = 64;

/// A chain a1 = x1, at = a(t-1) ∘ xt. Its slices are in chain order unless they say otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chain {
    variables: Vec<usize>,
    factors: Vec<Element>,
    values: Vec<Element>,
    shown: Vec<usize>,
}

impl Chain {
    pub fn new(group: &Group, variables: Vec<usize>, factors: Vec<Element>, shown: Vec<usize>) -> Self {
        let product = |value: &mut Element, &factor: &Element| {
            *value = group.compose(*value, factor);
            Some(*value)
        };
        let values = factors.iter().scan(group.identity(), product).collect();
        Self { variables, factors, values, shown }
    }

    /// The same variables in the same order, on a walk whose values need not be the group's.
    pub(crate) fn with_walk(&self, factors: Vec<Element>, values: Vec<Element>) -> Self {
        Self { factors, values, ..self.clone() }
    }

    pub fn clauses(&self) -> usize {
        self.variables.len()
    }

    /// Each clause's variable, as an index into the alphabet.
    pub fn variables(&self) -> &[usize] {
        &self.variables
    }

    /// The name of the variable at a chain index.
    pub fn variable_name(&self, index: usize, group: &Group) -> String {
        group.variable_name(self.variables[index])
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
    pub(crate) fn clause_text(&self, index: usize, group: &Group) -> String {
        let (variable, factor) = (self.variable_name(index, group), quoted(group.name(self.factors[index])));
        match index {
            0 => format!("{variable} = {factor}"),
            _ => format!("{variable} = {} * {factor}", self.variable_name(index - 1, group)),
        }
    }

    /// The whole chain in the order shown; [`Chain::parse`] reads it back.
    pub fn text(&self, group: &Group) -> String {
        self.shown.iter().map(|&index| self.clause_text(index, group)).collect::<Vec<_>>().join(", ")
    }
}
