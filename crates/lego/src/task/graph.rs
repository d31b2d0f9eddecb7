//! The graph that an experience's chains walk on.

use std::collections::BTreeSet;

use rand::{Rng, RngExt};

use super::{Element, Group};
use data::random::stable_hash;

/// Elements as nodes, and the relations allowed at each as edges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    /// Sorted by element, so that equal graphs give equal walks.
    nodes: Vec<(Element, Vec<Element>)>,
}

impl Graph {
    /// The graph on `elements` with every one of `relations` that leads to another of them.
    /// The caller makes sure that no element is a dead end.
    pub fn new(group: &Group, elements: &[Element], relations: &[Element]) -> Self {
        let inside = BTreeSet::from_iter(elements);
        let pairs = elements.iter().flat_map(|&from| relations.iter().map(move |&by| (from, by)));
        Self::from_edges(pairs.filter(|&(from, by)| inside.contains(&group.compose(from, by))).collect())
    }

    fn from_edges(edges: BTreeSet<(Element, Element)>) -> Self {
        let edges = Vec::from_iter(edges);
        let node = |edges: &[(Element, Element)]| (edges[0].0, edges.iter().map(|edge| edge.1).collect());
        Self { nodes: edges.chunk_by(|a, b| a.0 == b.0).map(node).collect() }
    }

    /// The union of the graphs' edges.
    pub fn join(graphs: &[Self]) -> Self {
        Self::from_edges(graphs.iter().flat_map(Self::edges).collect())
    }

    /// The relations that are allowed at an element, in order; none if it is no node.
    pub fn relations(&self, at: Element) -> &[Element] {
        self.nodes.binary_search_by_key(&at, |node| node.0).map_or(&[], |index| &self.nodes[index].1)
    }

    /// The values that a variable can take.
    pub fn elements(&self) -> Vec<Element> {
        self.nodes.iter().map(|node| node.0).collect()
    }

    /// Every allowed (element, relation).
    pub fn edges(&self) -> impl Iterator<Item = (Element, Element)> + '_ {
        self.nodes.iter().flat_map(|(from, relations)| relations.iter().map(|&by| (*from, by)))
    }

    /// The accuracy of the best constant guess at a chain position, from 1. A walk favours elements with
    /// more edges, so this can be above one over the number of elements.
    pub fn chance(&self, group: &Group, position: usize) -> f64 {
        let mut shares = vec![0.0; group.order()];
        self.nodes.iter().for_each(|node| shares[node.0] = 1.0 / self.nodes.len() as f64);
        for _ in 1..position {
            let mut next = vec![0.0; group.order()];
            for (from, relations) in &self.nodes {
                relations
                    .iter()
                    .for_each(|&by| next[group.compose(*from, by)] += shares[*from] / relations.len() as f64);
            }
            shares = next;
        }
        shares.into_iter().fold(0.0, f64::max)
    }

    /// A hash of the edges. It seeds the graph's chains, so that a graph has the same chains in every story.
    pub fn fingerprint(&self) -> u64 {
        stable_hash(self.edges().flat_map(|(from, by)| [from as u64, by as u64]))
    }

    /// A uniform root, then `length - 1` uniform relations.
    pub(crate) fn walk(&self, group: &Group, length: usize, random: &mut impl Rng) -> Vec<Element> {
        let mut at = self.nodes[random.random_range(0..self.nodes.len())].0;
        let mut factors = Vec::with_capacity(length);
        factors.push(at);
        while factors.len() < length {
            let relations = self.relations(at);
            let by = relations[random.random_range(0..relations.len())];
            factors.push(by);
            at = group.compose(at, by);
        }
        factors
    }
}
