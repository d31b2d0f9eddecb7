//! Minimal pairs: two chains that differ in one thing.

use rand::seq::{IndexedRandom, SliceRandom};

use super::{Chain, Dataset, Element};
use data::{
    Result,
    error::{require, usage},
    names::named_enum,
    random::{Purpose, stream},
};

named_enum! {
    /// What differs between the clean and the corrupted chain of a pair.
    pub enum Change as "change" {
        /// The root's value, and so every answer.
        Root = "root",
        /// One clause's relation, and so the answers from there on.
        Relation = "relation",
        /// The variables' letters; no answer changes.
        Letters = "letters",
        /// The order in which the clauses are shown; no answer changes.
        Order = "order",
    }
}

/// How often a chain may turn out to have no partner, before the graph is taken to allow none.
const ATTEMPTS: usize = 1000;
/// Partners are drawn from this far along the same list, so that none is also an original.
const PARTNER_STRIDE: usize = 1 << 40;

impl Dataset {
    /// The pair at an index: a chain of this set, and the same with one change. Both are walks on the
    /// graph. `clause`, from 1, says whose relation changes.
    pub fn pair(&self, index: usize, change: Change, clause: usize) -> Result<(Chain, Chain)> {
        let clauses = self.clauses;
        require!(clauses >= 2, "a pair needs chains of at least 2 clauses");
        require!(
            change != Change::Order || !self.ordered,
            "a causal model sees clauses only in chain order; choose another change"
        );
        require!(
            change != Change::Relation || (2..=clauses).contains(&clause),
            "only clauses 2 to {clauses} have a relation, not {clause}"
        );
        self.first_with_partner(index, |chain, other| {
            let mut random = stream(self.seed, Purpose::Partner, [self.key, index as u64]);
            let (mut variables, mut factors, mut shown) =
                (chain.variables().to_vec(), chain.factors().to_vec(), chain.shown().to_vec());
            match change {
                Change::Root | Change::Relation => {
                    let at = if change == Change::Root { 0 } else { clause - 1 };
                    let with = |factor: Element| [&factors[..at], &[factor], &factors[at + 1..]].concat();
                    let walks: Vec<_> = (0..self.group.order())
                        .map(with)
                        .filter(|walk| *walk != factors && self.is_walk(walk))
                        .collect();
                    factors.clone_from(walks.choose(&mut random)?);
                }
                Change::Letters => variables = other.variables().to_vec(),
                Change::Order => {
                    while shown == chain.shown() {
                        shown.shuffle(&mut random);
                    }
                }
            }
            Some(Chain::new(&self.group, variables, factors, shown)).filter(|partner| partner != chain)
        })
    }

    /// A chain, and one with the same letters and order but a walk of its own, in which the variable of
    /// `clause` has another value, from which the first chain's later relations can be followed.
    pub(crate) fn interchange_pair(&self, index: usize, clause: usize) -> Result<(Chain, Chain)> {
        let at = data::error::index_of("clause", clause, self.clauses)?;
        self.first_with_partner(index, |chain, other| {
            let spliced = [&other.factors()[..=at], &chain.factors()[at + 1..]].concat();
            let fits = other.values()[at] != chain.values()[at] && self.is_walk(&spliced);
            fits.then(|| self.with_factors(chain, other.factors().to_vec()))
        })
    }

    /// A chain with the letters and order of `chain` and a walk of its own, in which the variable of `clause` has
    /// the same value. If no such walk turns up, `chain` itself is one.
    pub(crate) fn interchange_control(&self, index: usize, chain: &Chain, clause: usize) -> Chain {
        // These lie past the chains that partners and `unrelated` take.
        let mut others =
            (2..20 * ATTEMPTS).map(|attempt| self.chain(index + PARTNER_STRIDE * (2 * ATTEMPTS + attempt)));
        let other = others.find(|other| other.values()[clause - 1] == chain.values()[clause - 1]);
        let factors = other.as_ref().unwrap_or(chain).factors().to_vec();
        self.with_factors(chain, factors)
    }

    /// The share of chains that have a partner; [`Dataset::pair`] draws again for the others.
    pub fn share_with_partner(&self, change: Change, clause: usize) -> Result<f64> {
        const SAMPLE: usize = 1000;
        let kept =
            |index| self.pair(index, change, clause).map(|(chain, _)| f64::from(chain == self.chain(index)));
        Ok((0..SAMPLE).map(kept).sum::<Result<f64>>()? / SAMPLE as f64)
    }

    /// A chain that has nothing to do with the one at this index.
    pub(crate) fn unrelated(&self, index: usize) -> Chain {
        self.chain(index + PARTNER_STRIDE * (2 * ATTEMPTS + 1))
    }

    /// The chain at this index, but with the root and relations of an unrelated one.
    pub(crate) fn with_another_walk(&self, index: usize) -> Chain {
        let (chain, factors) = (self.chain(index), self.unrelated(index).factors().to_vec());
        self.with_factors(&chain, factors)
    }

    /// A chain with the letters and order of `chain`, and this root and these relations.
    fn with_factors(&self, chain: &Chain, factors: Vec<Element>) -> Chain {
        Chain::new(&self.group, chain.variables().to_vec(), factors, chain.shown().to_vec())
    }

    fn first_with_partner(
        &self,
        index: usize,
        partner: impl Fn(&Chain, &Chain) -> Option<Chain>,
    ) -> Result<(Chain, Chain)> {
        let attempt = |attempt: usize| {
            let chain = self.chain(index + PARTNER_STRIDE * 2 * attempt);
            partner(&chain, &self.chain(index + PARTNER_STRIDE * (2 * attempt + 1)))
                .map(|partner| (chain, partner))
        };
        (0..ATTEMPTS)
            .find_map(attempt)
            .ok_or_else(|| usage!("no chain of this test set stays on its graph under that change; try another change or test set, or shorter chains"))
    }

    fn is_walk(&self, factors: &[Element]) -> bool {
        let step = |at: Element, &by: &Element| {
            self.graph.relations(at).binary_search(&by).is_ok().then(|| self.group.compose(at, by))
        };
        !self.graph.relations(factors[0]).is_empty()
            && factors[1..].iter().try_fold(factors[0], step).is_some()
    }
}
