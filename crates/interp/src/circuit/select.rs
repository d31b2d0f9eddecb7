//! From a ranking of edges to a circuit in which every edge lies on a path from the embedding to the logits.

use std::collections::{HashMap, HashSet};

use super::graph::{Link, Node};

/// The nodes that a set of edges connects.
struct Paths {
    last_stage: usize,
    /// The nodes that the embedding reaches, and the nodes that reach the logits.
    from_embedding: HashSet<Node>,
    to_logits: HashSet<Node>,
}

impl Paths {
    fn of(links: &[Link], last_stage: usize) -> Self {
        let mut paths = Self { last_stage, from_embedding: HashSet::new(), to_logits: HashSet::new() };
        let mut links = links.to_vec();
        links.sort_unstable_by_key(|link| link.to.step());
        for link in &links {
            paths.from_embedding.extend(paths.comes_from_embedding(link).then_some(link.to));
        }
        for link in links.iter().rev() {
            paths.to_logits.extend(paths.leads_to_logits(link).then_some(link.from));
        }
        paths
    }

    fn comes_from_embedding(&self, link: &Link) -> bool {
        link.from.is_embedding() || self.from_embedding.contains(&link.from)
    }

    fn leads_to_logits(&self, link: &Link) -> bool {
        link.to.stage == self.last_stage || self.to_logits.contains(&link.to)
    }

    fn is_on_a_path(&self, link: &Link) -> bool {
        self.comes_from_embedding(link) && self.leads_to_logits(link)
    }
}

/// The links that lie on a whole path, in their order.
fn connected(links: &[Link], last_stage: usize) -> Vec<Link> {
    let paths = Paths::of(links, last_stage);
    links.iter().copied().filter(|link| paths.is_on_a_path(link)).collect()
}

/// The best edge that joins two nodes of a circuit; or else, if there is room, the best two through a new node.
fn addition(ranked: &[Link], circuit: &[Link], room: usize, last_stage: usize) -> Option<Vec<Link>> {
    let (paths, kept) = (Paths::of(circuit, last_stage), HashSet::<&Link>::from_iter(circuit));
    let through_new_node = || {
        let exits =
            ranked.iter().rev().filter(|link| paths.leads_to_logits(link)).map(|&link| (link.from, link));
        let exits = HashMap::<Node, Link>::from_iter(exits);
        let mut entries = ranked
            .iter()
            .filter(|link| room > 1 && paths.comes_from_embedding(link) && !paths.leads_to_logits(link));
        entries.find_map(|&entry| Some(vec![entry, *exits.get(&entry.to)?]))
    };
    let single = ranked.iter().find(|link| paths.is_on_a_path(link) && !kept.contains(link));
    single.map(|&link| vec![link]).or_else(through_new_node)
}

/// Takes the longest start of a ranking in which at most `size` edges lie on whole paths, and then adds edges up to
/// `size`. The circuit is smaller only if the ranking has too few such edges.
pub fn select(ranked: &[Link], size: usize, last_stage: usize) -> Vec<Link> {
    let (mut fitting, mut too_many) = (0, ranked.len() + 1);
    while too_many - fitting > 1 {
        // Doubling first keeps the work in step with the circuit, not with the graph.
        let tried = (2 * fitting + size + 1).min(fitting.midpoint(too_many));
        *if connected(&ranked[..tried], last_stage).len() <= size { &mut fitting } else { &mut too_many } =
            tried;
    }
    let mut circuit = connected(&ranked[..fitting], last_stage);
    while circuit.len() < size
        && let Some(more) = addition(ranked, &circuit, size - circuit.len(), last_stage)
    {
        circuit.extend(more);
    }
    circuit
}

#[test]
fn a_circuit_has_its_size_and_no_loose_end_whatever_the_ranking() {
    use rand::seq::SliceRandom;

    let node = |(stage, head)| Node::own(stage, head);
    let nodes = Vec::from_iter([(0, 0), (1, 0), (1, 1), (2, 0), (3, 0), (3, 1), (4, 0), (5, 0)].map(node));
    let into = |&to: &Node| {
        let earlier = nodes.iter().filter(move |from| from.stage < to.stage);
        earlier.map(move |&from| Link { to, port: super::graph::Port::Stream, from })
    };
    let mut links = Vec::from_iter(nodes.iter().flat_map(into));
    for seed in 0..50 {
        links.shuffle(&mut data::random::stream(seed, data::random::Purpose::RandomCircuit, [0, 0]));
        for size in 0..=links.len() {
            let circuit = select(&links, size, 5);
            assert!(circuit.len() <= size && circuit.len() + 1 >= size, "{seed}: {size}");
            for link in &circuit {
                assert!(link.from.stage == 0 || circuit.iter().any(|other| other.to == link.from));
                assert!(link.to.stage == 5 || circuit.iter().any(|other| other.from == link.to));
            }
        }
        assert_eq!(select(&links, 1000, 5), links);
    }
}
