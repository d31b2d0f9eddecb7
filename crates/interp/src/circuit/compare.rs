//! What two circuits have in common.

use std::{collections::HashSet, hash::Hash};

use serde::Serialize;

use super::{Circuit, Edge, graph::Link};
use data::Result;

/// An overlap is the Jaccard index: the size of the intersection over the size of the union.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    /// The overlap of the edges.
    pub edge_overlap: f64,
    /// The expected overlap of edges drawn at random from the whole graph.
    pub chance_overlap: f64,
    /// The overlap of the heads and feed-forward blocks, if either circuit has any.
    pub node_overlap: Option<f64>,
    /// The edges that both circuits have, with their scores in the first.
    pub shared: Vec<Edge>,
    pub only_first: Vec<Edge>,
    pub only_second: Vec<Edge>,
}

pub fn overlap<T: Eq + Hash>(a: &HashSet<T>, b: &HashSet<T>) -> Option<f64> {
    let either = a.union(b).count();
    (either > 0).then(|| a.intersection(b).count() as f64 / either as f64)
}

impl Circuit {
    /// The other circuit must be of the same graph.
    pub fn compare(&self, other: &Self) -> Result<Comparison> {
        self.check_fits(&other.graph())?;
        let links = [self.links()?, other.links()?];
        let sets = links.each_ref().map(|links| HashSet::<Link>::from_iter(links.iter().copied()));
        let inner = |links: &Vec<Link>| {
            let ends = links.iter().flat_map(|link| [link.from, link.to]);
            HashSet::from_iter(ends.filter(|node| !node.is_embedding() && node.stage <= 2 * self.layers))
        };
        let edges = |side: usize, is_shared: bool| {
            let own = [self, other][side].edges.iter().zip(&links[side]);
            own.filter(|(_, link)| sets[1 - side].contains(link) == is_shared)
                .map(|(edge, _)| edge.clone())
                .collect()
        };
        let [a, b] = sets.each_ref().map(|set| set.len() as f64);
        let by_chance = a * b / (self.possible_edges as f64).max(a).max(b);
        Ok(Comparison {
            edge_overlap: overlap(&sets[0], &sets[1]).unwrap_or(0.0),
            chance_overlap: by_chance / (a + b - by_chance),
            node_overlap: overlap(&inner(&links[0]), &inner(&links[1])),
            shared: edges(0, true),
            only_first: edges(0, false),
            only_second: edges(1, false),
        })
    }
}
