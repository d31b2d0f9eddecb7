//! What a circuit's heads do, in a few words.

use serde::Serialize;

use super::{Circuit, graph::Node, necessity::nodes};
use crate::{causal::Experiment, inspect::roles};
use data::Result;
use model::HeadName;

/// A head is named after a pattern only if at least this share of its attention follows the pattern.
const MIN_SCORE: f64 = 0.3;

/// The label of a head.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Behaviour {
    /// The head, such as `L5H5`.
    pub name: String,
    /// What it does, such as `induction` or `copies indirect object`.
    pub behaviour: String,
    /// The share of the head's attention that goes where the label says.
    pub score: f64,
}

impl Behaviour {
    /// A head's strongest pattern, if it is strong enough to be named.
    pub fn strongest(head: HeadName, patterns: &[(&'static str, Option<f64>)]) -> Option<Self> {
        let scored = patterns.iter().filter_map(|&(pattern, score)| Some((pattern, score?)));
        let (behaviour, score) = scored.max_by(|a, b| a.1.total_cmp(&b.1))?;
        (score >= MIN_SCORE).then(|| Self { name: head.to_string(), behaviour: behaviour.to_owned(), score })
    }
}

/// The circuit's heads that have a clear [role](roles) on the experiment's pairs.
pub fn behaviours(experiment: &Experiment<'_>, circuit: &Circuit) -> Result<Vec<Behaviour>> {
    let graph = circuit.graph();
    let heads = nodes(&circuit.links()?).into_iter().filter(|&node| graph.is_head(node));
    let mut units = Vec::from_iter(heads.map(Node::unit));
    units.sort_by_cached_key(|&unit| Node::of(unit));
    units.dedup();
    let named = units.iter().zip(roles(experiment, &units)?).filter_map(|(unit, role)| {
        role.map(|role| Behaviour { name: unit.to_string(), behaviour: role.label, score: role.score })
    });
    Ok(named.collect())
}
