//! Training and test chains, made on demand from their index.

use std::ops::Range;

use rand::seq::SliceRandom;

use super::{Chain, Graph, Group, MAX_CLAUSES, Story};
use data::{
    Result,
    error::require,
    names::named_enum,
    random::{Purpose, stable_hash, stream},
};

named_enum! {
    /// Which side of the held-out divide a chain is on.
    pub enum Split as "split" {
        /// Chains that a model may learn from.
        Train = "train",
        /// Chains that no run, of any seed or story, is trained on.
        Test = "test",
    }
}

impl Split {
    /// One in eight sequences of letters is held out. Dividing by letters alone keeps the walks exactly
    /// uniform on both sides, and a reshuffled training chain can never turn up as a test chain.
    fn of(variables: &[usize]) -> Self {
        match stable_hash(variables.iter().map(|&variable| variable as u64)) % 8 {
            0 => Self::Test,
            _ => Self::Train,
        }
    }
}

/// An endless, seeded list of random chains on one graph.
#[derive(Clone, Debug)]
pub struct Dataset {
    pub(super) group: Group,
    pub(super) graph: Graph,
    pub(super) key: u64,
    split: Split,
    pub(super) seed: u64,
    pub(super) clauses: usize,
    variables: usize,
    pub(super) ordered: bool,
}

impl Dataset {
    /// The chains of `clauses` clauses on one of a story's graphs.
    pub fn new(story: &Story, graph: &Graph, split: Split, seed: u64, clauses: usize) -> Result<Self> {
        require!(
            (1..=MAX_CLAUSES).contains(&clauses),
            "a chain has 1 to {MAX_CLAUSES} clauses, not {clauses}"
        );
        require!(
            clauses <= story.variables,
            "a chain of {clauses} clauses needs as many variable names, and this task has {}; train with a larger \
             task.variables",
            story.variables
        );
        Ok(Self {
            variables: story.variables,
            ordered: story.ordered,
            group: story.group.clone(),
            graph: graph.clone(),
            key: graph.fingerprint(),
            split,
            seed,
            clauses,
        })
    }

    /// The chain at an index; always the same one.
    pub fn chain(&self, index: usize) -> Chain {
        let purpose = match self.split {
            Split::Train => Purpose::TrainingChain,
            Split::Test => Purpose::TestChain,
        };
        let mut random = stream(self.seed, purpose, [self.key, index as u64]);
        let mut alphabet = Vec::from_iter(0..self.variables);
        let variables = loop {
            let (drawn, _) = alphabet.partial_shuffle(&mut random, self.clauses);
            if Split::of(drawn) == self.split {
                break drawn.to_vec();
            }
        };
        let factors = self.graph.walk(&self.group, self.clauses, &mut random);
        let mut shown = Vec::from_iter(0..self.clauses);
        if !self.ordered {
            shown.shuffle(&mut random);
        }
        Chain::new(&self.group, variables, factors, shown)
    }

    pub fn chains(&self, indices: Range<usize>) -> Vec<Chain> {
        indices.map(|index| self.chain(index)).collect()
    }
}
