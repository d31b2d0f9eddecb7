//! The chains that a measurement is made on.

use std::ops::Range;

use crate::{
    config::Config,
    task::{Batch, Chain},
};
use data::{Result, error::require};

const MAX_INPUTS: usize = 10_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inputs {
    /// The first chains of a test set.
    Test { set: String, count: usize, clauses: usize },
    /// One given chain.
    One(Chain),
}

impl Inputs {
    pub fn test(config: &Config, set: &str, count: usize) -> Self {
        Self::Test { set: set.to_owned(), count, clauses: config.task.length }
    }

    /// The test set, if the chains are from one.
    pub fn set(&self) -> Option<&str> {
        match self {
            Self::Test { set, .. } => Some(set),
            Self::One(_) => None,
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Test { count, .. } => *count,
            Self::One(_) => 1,
        }
    }

    /// The length of each chain.
    pub fn clauses(&self) -> usize {
        match self {
            Self::Test { clauses, .. } => *clauses,
            Self::One(chain) => chain.clauses(),
        }
    }

    /// The chains, in pieces whose size does not grow with their number.
    pub fn chunks(&self, config: &Config) -> Result<Box<dyn Iterator<Item = Vec<Chain>>>> {
        Ok(match *self {
            Self::One(ref chain) => Box::new([vec![chain.clone()]].into_iter()),
            Self::Test { ref set, count, clauses } => {
                let chains = config.test_chains(set, clauses)?;
                let ranges = Self::ranges(count, config.task.encoding.positions(clauses))?;
                Box::new(ranges.map(move |range| chains.chains(range)))
            }
        })
    }

    /// Splits `count` inputs of `tokens` tokens each into ranges that are large enough to be fast, and small enough to
    /// stay in cache. The size of a range is a whole number of the fused engine's tiles.
    pub(crate) fn ranges(count: usize, tokens: usize) -> Result<impl Iterator<Item = Range<usize>>> {
        require!(
            (1..=MAX_INPUTS).contains(&count),
            "the number of inputs must be 1 to {MAX_INPUTS}, not {count}"
        );
        let size = (2048 / tokens).max(1).next_multiple_of(16);
        Ok((0..count).step_by(size).map(move |first| first..count.min(first + size)))
    }

    /// [`Inputs::chunks`], encoded.
    pub fn batches(&self, config: &Config) -> Result<impl Iterator<Item = Result<Batch>> + use<>> {
        let vocabulary = config.vocabulary();
        Ok(self
            .chunks(config)?
            .map(move |chains| data::interrupt::check().and_then(|()| vocabulary.encode(&chains))))
    }
}
