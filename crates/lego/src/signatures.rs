//! The clause signatures, accumulated batch by batch. The two masses are span signatures whose spans are clauses.

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView2, ArrayView4, Axis, s};
use serde::Serialize;

use crate::task::{Batch, Encoding};
use data::{
    Result,
    analysis::Links,
    error::{index_of, require},
    names::named_enum,
};

named_enum! {
    /// How the clauses of a map are arranged.
    pub enum Order as "order" {
        /// From the root onwards, whatever order they were shown in.
        Chain = "chain",
        /// As the model saw them.
        Shown = "shown",
    }
}

/// Whose attention is averaged. Both count from 1; `None` takes the mean over all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queries {
    pub head: Option<usize>,
    /// The query tokens of one role.
    pub role: Option<usize>,
}

impl Queries {
    pub fn of(head: Option<usize>, role: Option<usize>) -> Self {
        Self { head, role }
    }
}

/// The three signatures. One is `None` if the chain is too short to have it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Signatures {
    /// The mean attention from each clause after the first to the one before it.
    pub previous_clause_mass: Option<f64>,
    /// The mean attention from clauses 3 onwards to clause 1.
    pub first_clause_mass: Option<f64>,
    /// The part of `first_clause_mass` that goes to clause 1's most attended token, which is found for each input and
    /// head.
    pub first_clause_concentration: Option<f64>,
}

/// One layer's attention, summed over any number of inputs in constant memory.
#[derive(Clone, Debug)]
pub struct AttentionSummary {
    encoding: Encoding,
    clauses: usize,
    inputs: usize,
    causal: bool,
    /// `[head, query, key]`, with positions rearranged into chain order.
    in_chain_order: Array3<f64>,
    as_shown: Array3<f64>,
    /// `[head, role]`; role 0 stands for all roles together.
    concentration: Array2<f64>,
}

impl AttentionSummary {
    pub fn new(encoding: Encoding, clauses: usize, heads: usize) -> Self {
        let positions = encoding.positions(clauses);
        let sums = Array3::zeros((heads, positions, positions));
        let concentration = Array2::zeros((heads, encoding.roles().len() + 1));
        Self {
            encoding,
            clauses,
            inputs: 0,
            causal: false,
            in_chain_order: sums.clone(),
            as_shown: sums,
            concentration,
        }
    }

    /// Says whether each query sees only itself and what is before it, which changes the uniform levels.
    #[must_use]
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    pub fn is_causal(&self) -> bool {
        self.causal
    }

    /// Adds a batch's patterns, `[input, head, query, key]`.
    pub fn add(&mut self, patterns: ArrayView4<'_, f32>, batch: &Batch) -> Result<()> {
        let (heads, positions, _) = self.as_shown.dim();
        let expected = [batch.inputs(), heads, positions, positions];
        require!(
            patterns.shape() == expected && batch.positions() == positions,
            "attention of shape {:?} does not fit these inputs, which need {expected:?}",
            patterns.shape()
        );
        let mut sorted = Array2::zeros((positions, positions));
        for (input, patterns) in patterns.outer_iter().enumerate() {
            let places = batch.places_in_chain_order(input);
            for (head, pattern) in patterns.outer_iter().enumerate() {
                for (row, &query) in pattern.outer_iter().zip(&places) {
                    row.iter()
                        .zip(&places)
                        .for_each(|(&value, &key)| sorted[[query, key]] = f64::from(value));
                }
                self.in_chain_order.index_axis_mut(Axis(0), head).scaled_add(1.0, &sorted);
                let mut shown = self.as_shown.index_axis_mut(Axis(0), head);
                shown.zip_mut_with(&pattern, |sum, &value| *sum += f64::from(value));
                for role in 0..self.concentration.ncols() {
                    self.concentration[[head, role]] += self.peak_on_first_clause(sorted.view(), role);
                }
            }
        }
        self.inputs += batch.inputs();
        Ok(())
    }

    fn peak_on_first_clause(&self, sorted: ArrayView2<'_, f64>, role: usize) -> f64 {
        let queries = || (2..self.clauses).flat_map(|clause| self.tokens(clause, (role > 0).then_some(role)));
        let received =
            |key| queries().map(|query| sorted[[query, key]]).sum::<f64>() / queries().count() as f64;
        self.tokens(0, None).map(received).fold(0.0, f64::max)
    }

    /// The positions of the clause at an index, or of its token of one role.
    fn tokens(&self, clause: usize, role: Option<usize>) -> Range<usize> {
        let all = self.encoding.span(clause);
        role.map_or(all.clone(), |role| all.start + role - 1..all.start + role)
    }

    pub fn heads(&self) -> usize {
        self.as_shown.dim().0
    }

    pub fn clauses(&self) -> usize {
        self.clauses
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    fn chosen_heads(&self, head: Option<usize>) -> Result<Range<usize>> {
        require!(self.inputs > 0, "no attention has been added to the summary");
        head.map_or(Ok(0..self.heads()), |head| index_of("head", head, self.heads()).map(|at| at..at + 1))
    }

    /// The mean pattern, `[query, key]`, of one head (from 1) or of all.
    pub fn token_matrix(&self, order: Order, head: Option<usize>) -> Result<Array2<f64>> {
        let heads = self.chosen_heads(head)?;
        let sums = if order == Order::Chain { &self.in_chain_order } else { &self.as_shown };
        Ok(sums.slice(s![heads.clone(), .., ..]).sum_axis(Axis(0)) / (heads.len() * self.inputs) as f64)
    }

    /// M: attention summed over the tokens of a key clause and averaged over those of a query clause.
    pub fn clause_matrix(&self, order: Order, queries: Queries) -> Result<Array2<f64>> {
        queries.role.map(|role| index_of("role", role, self.encoding.roles().len())).transpose()?;
        let tokens = self.token_matrix(order, queries.head)?;
        Ok(Array2::from_shape_fn((self.clauses, self.clauses), |(from, to)| {
            let rows = self.tokens(from, queries.role);
            tokens.slice(s![rows.clone(), self.tokens(to, None)]).sum() / rows.len() as f64
        }))
    }

    /// The mean attention that each clause receives.
    pub fn profile(&self, order: Order, queries: Queries) -> Result<Vec<f64>> {
        Ok((self.clause_matrix(order, queries)?.sum_axis(Axis(0)) / self.clauses as f64).to_vec())
    }

    /// The links from each clause at an index in `from`, or from its token of one role, to the clause that `to` gives.
    /// Positions are in chain order.
    fn links(&self, from: Range<usize>, to: impl Fn(usize) -> usize, role: Option<usize>) -> Links {
        let link = |clause| (self.tokens(clause, role).collect(), self.tokens(to(clause), None).collect());
        Links::new(from.map(link), self.causal)
    }

    /// The links of the previous-clause mass, and those of the first-clause mass.
    fn signature_links(&self, role: Option<usize>) -> [Links; 2] {
        [self.links(1..self.clauses, |clause| clause - 1, role), self.links(2..self.clauses, |_| 0, role)]
    }

    /// The signatures, averaged over inputs.
    pub fn signatures(&self, queries: Queries) -> Result<Signatures> {
        queries.role.map(|role| index_of("role", role, self.encoding.roles().len())).transpose()?;
        let matrix = self.token_matrix(Order::Chain, queries.head)?;
        let peaks = self.concentration.slice(s![self.chosen_heads(queries.head)?, queries.role.unwrap_or(0)]);
        let [previous_clause_mass, first_clause_mass] =
            self.signature_links(queries.role).map(|links| links.mass(|query, key| matrix[[query, key]]));
        let peak = peaks.sum() / (peaks.len() * self.inputs) as f64;
        Ok(Signatures {
            previous_clause_mass,
            first_clause_mass,
            first_clause_concentration: first_clause_mass.map(|_| peak),
        })
    }

    /// The attention that a uniform pattern gives from the clause at index `from` to the clause at index `to`.
    fn uniform_between(&self, from: usize, to: usize) -> f64 {
        let positions = self.encoding.positions(self.clauses);
        self.links(from..from + 1, |_| to, None).uniform_mass(positions).unwrap_or(0.0)
    }

    /// The [`AttentionSummary::profile`] of a uniform pattern.
    pub(crate) fn uniform_profile(&self) -> Vec<f64> {
        let received = |to| (0..self.clauses).map(|from| self.uniform_between(from, to)).sum::<f64>();
        (0..self.clauses).map(|to| received(to) / self.clauses as f64).collect()
    }

    /// The signatures of a uniform pattern, over all query roles.
    pub fn uniform(&self) -> Signatures {
        self.uniform_of(None)
    }

    /// The signatures of a uniform pattern for the queries of one role. Roles differ only under a causal mask.
    pub(crate) fn uniform_of(&self, role: Option<usize>) -> Signatures {
        let positions = self.encoding.positions(self.clauses);
        let [previous_clause_mass, first_clause_mass] =
            self.signature_links(role).map(|links| links.uniform_mass(positions));
        Signatures {
            previous_clause_mass,
            first_clause_mass,
            first_clause_concentration: first_clause_mass
                .map(|mass| mass / self.encoding.roles().len() as f64),
        }
    }
}
