//! Tests that a wrong circuit fails.
//!
//! A model may send everything through a few edges, as GPT-2 does from its embedding to its first MLP. Cutting those
//! breaks any behaviour, and a random circuit that lacks them does nothing. So every control spares the circuit's
//! [trunk](Graph::is_trunk), and asks what the other edges add.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rand::seq::SliceRandom;
use serde::Serialize;

use super::{
    dictionary::FIRST_FEATURE,
    graph::{Graph, Link, Node, Step},
    select::select,
};
use data::{
    analysis::PromptEstimate,
    names::named_enum,
    random::{Purpose, stream},
};

const RANDOM_CIRCUITS: u64 = 3;
/// How far from 1 a faithful circuit's faithfulness may lie on the test pairs.
const TOLERANCE: f64 = 0.2;
/// The least share of the gap by which a circuit must differ from random ones.
const MARGIN: f64 = 0.1;

named_enum! {
    /// What a [`Control`] measures.
    pub enum ControlName as "control" {
        /// The circuit's faithfulness in the objective.
        Objective = "objective",
        /// The circuit's faithfulness in KL: the share of the corrupted run's KL that it removes.
        Kl = "kl",
        /// The circuit's faithfulness minus that of random circuits.
        Specificity = "specificity",
        /// The model's faithfulness without random circuits, minus its faithfulness without this one.
        Necessity = "necessity",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Control {
    pub control: ControlName,
    pub value: PromptEstimate,
    /// The rule for passing, in words.
    pub needs: String,
    pub passed: bool,
}

impl Control {
    pub(super) fn new(control: ControlName, value: PromptEstimate) -> Self {
        let (needs, passed) = match control {
            ControlName::Objective | ControlName::Kl => {
                (format!("within {TOLERANCE} of 1"), (value.mean - 1.0).abs() <= TOLERANCE)
            }
            ControlName::Specificity | ControlName::Necessity => {
                (format!("{MARGIN} or more, and an interval above 0"), is_clearly_above(value, MARGIN))
            }
        };
        Self { control, value, needs, passed }
    }
}

/// Whether a mean reaches `least`, and its interval lies above 0.
pub(super) fn is_clearly_above(value: PromptEstimate, least: f64) -> bool {
    value.mean >= least && value.low.is_some_and(|low| low > 0.0)
}

/// The parts that a random circuit may take in place of a circuit's own.
pub(super) struct Peers {
    /// The neurons in each block.
    pub neurons: usize,
    /// Some features of each of the graph's dictionaries.
    pub features: Vec<BTreeSet<usize>>,
}

/// For each head, neuron and feature of a circuit, another of its step. Those outside the circuit are drawn first.
fn substitutes(graph: &Graph, links: &[Link], peers: &Peers, draw: u64) -> HashMap<Node, usize> {
    let (mut used, mut substitutes) = (BTreeMap::<Step, BTreeSet<usize>>::new(), HashMap::new());
    for node in links.iter().flat_map(|link| [link.from, link.to]).filter(|&node| graph.has_peers(node)) {
        used.entry(node.step()).or_default().insert(node.head);
    }
    for ((stage, tier), used) in used {
        let mut order = match graph.dictionary_index((stage, tier)) {
            Some(index) => {
                let changing = peers.features[index].iter().map(|feature| FIRST_FEATURE + feature);
                Vec::from_iter(&BTreeSet::from_iter(changing) | &used)
            }
            None => {
                Vec::from_iter(if graph.is_attention(stage) { 0..graph.heads } else { 1..peers.neurons + 1 })
            }
        };
        order.shuffle(&mut stream(
            0,
            Purpose::RandomCircuit,
            [draw, (stage + tier as usize * graph.last_stage()) as u64],
        ));
        order.sort_by_key(|member| !used.contains(member));
        let shift = used.len().min(order.len() - used.len()).max(1);
        let moved = order.iter().zip(order.iter().cycle().skip(shift)).take(used.len());
        substitutes.extend(moved.map(|(&head, &other)| (Node { stage, tier, head, span: 0 }, other)));
    }
    substitutes
}

/// A circuit's trunk, and as many other edges of the graph as lie on whole paths with it at the circuit's size.
fn rewired_at_random(graph: &Graph, links: &[Link], all: &[Link], draw: u64) -> Vec<Link> {
    let trunk = Vec::from_iter(links.iter().copied().filter(|link| graph.is_trunk(link)));
    let mut others = Vec::from_iter(all.iter().copied().filter(|link| !graph.is_trunk(link)));
    others.shuffle(&mut stream(0, Purpose::RandomCircuit, [draw, 0]));
    let drawn = select(&[&trunk[..], &others].concat(), links.len(), graph.last_stage());
    trunk.into_iter().chain(drawn.into_iter().filter(|link| !graph.is_trunk(link))).collect()
}

/// Random circuits with the same trunk and the same wiring, through other heads, neurons and features. A model with one head in
/// each layer has no other, so there the edges themselves are drawn from `all`.
pub(super) fn random_circuits(graph: &Graph, links: &[Link], all: &[Link], peers: &Peers) -> Vec<Vec<Link>> {
    let circuit = |draw| {
        if graph.heads == 1 {
            return rewired_at_random(graph, links, all, draw);
        }
        let substitutes = substitutes(graph, links, peers, draw);
        let other =
            |node: Node| Node { head: *substitutes.get(&node.without_span()).unwrap_or(&node.head), ..node };
        links.iter().map(|link| Link { to: other(link.to), from: other(link.from), ..*link }).collect()
    };
    (0..RANDOM_CIRCUITS).map(circuit).collect()
}

#[test]
fn a_random_circuit_keeps_the_trunk_and_moves_every_head_and_neuron() {
    use super::graph::Port;

    let graph = Graph { layers: 2, heads: 4, ..Graph::default() };
    let node = Node::own;
    let link = |from, to| Link { from, to, port: Port::Stream };
    let trunk = [link(node(0, 0), node(2, 0)), link(node(2, 0), node(5, 0))];
    for used in 1..=graph.heads {
        let heads = (0..used).map(|head| link(node(3, head), node(4, 7)));
        let links = Vec::from_iter(trunk.into_iter().chain(heads));
        for random in random_circuits(&graph, &links, &[], &Peers { neurons: 9, features: Vec::new() }) {
            assert_eq!(random[..2], trunk);
            assert_eq!(BTreeSet::from_iter(&random).len(), links.len());
            for (other, own) in random[2..].iter().zip(&links[2..]) {
                assert!(other.from.stage == 3 && other.from != own.from && other.from.head < 4);
                assert!(other.to.is_neuron() && other.to != own.to && other.to.head <= 9);
            }
            let outside = random[2..].iter().filter(|other| other.from.head >= used).count();
            assert_eq!(outside, used.min(graph.heads - used));
        }
    }
}
