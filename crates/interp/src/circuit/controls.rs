//! Tests that a wrong circuit fails.
//!
//! A model may send everything through a few edges, as GPT-2 does from its embedding to its first MLP. Cutting those
//! breaks any behaviour, and a random circuit that lacks them does nothing. So every control spares the circuit's
//! [trunk](Graph::is_trunk), and asks what the other edges add.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rand::seq::SliceRandom;
use serde::Serialize;

use super::{
    graph::{Graph, Link, Node},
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

/// For each head and neuron of a circuit, another of its layer. Those outside the circuit are drawn first.
fn substitutes(graph: &Graph, links: &[Link], neurons: usize, draw: u64) -> HashMap<Node, usize> {
    let (mut used, mut substitutes) = (BTreeMap::<usize, BTreeSet<usize>>::new(), HashMap::new());
    for node in links.iter().flat_map(|link| [link.from, link.to]) {
        if graph.is_attention(node.stage) || node.is_neuron() {
            used.entry(node.stage).or_default().insert(node.head);
        }
    }
    for (stage, used) in used {
        let mut order =
            Vec::from_iter(if graph.is_attention(stage) { 0..graph.heads } else { 1..neurons + 1 });
        order.shuffle(&mut stream(0, Purpose::RandomCircuit, [draw, stage as u64]));
        order.sort_by_key(|member| !used.contains(member));
        let shift = used.len().min(order.len() - used.len()).max(1);
        let moved = order.iter().zip(order.iter().cycle().skip(shift)).take(used.len());
        substitutes.extend(moved.map(|(&head, &other)| (Node { stage, head, span: 0 }, other)));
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

/// Random circuits with the same trunk and the same wiring, through other heads and neurons. A model with one head in
/// each layer has no other, so there the edges themselves are drawn from `all`. Each block has `neurons`.
pub(super) fn random_circuits(graph: &Graph, links: &[Link], all: &[Link], neurons: usize) -> Vec<Vec<Link>> {
    let circuit = |draw| {
        if graph.heads == 1 {
            return rewired_at_random(graph, links, all, draw);
        }
        let substitutes = substitutes(graph, links, neurons, draw);
        let other =
            |node: Node| Node { head: *substitutes.get(&node.without_span()).unwrap_or(&node.head), ..node };
        links.iter().map(|link| Link { to: other(link.to), from: other(link.from), ..*link }).collect()
    };
    (0..RANDOM_CIRCUITS).map(circuit).collect()
}

#[test]
fn a_random_circuit_keeps_the_trunk_and_moves_every_head_and_neuron() {
    use super::graph::Port;

    let graph = Graph { layers: 2, heads: 4, spans: Vec::new(), neurons: Vec::new() };
    let node = |stage, head| Node { stage, head, span: 0 };
    let link = |from, to| Link { from, to, port: Port::Stream };
    let trunk = [link(node(0, 0), node(2, 0)), link(node(2, 0), node(5, 0))];
    for used in 1..=graph.heads {
        let heads = (0..used).map(|head| link(node(3, head), node(4, 7)));
        let links = Vec::from_iter(trunk.into_iter().chain(heads));
        for random in random_circuits(&graph, &links, &[], 9) {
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
