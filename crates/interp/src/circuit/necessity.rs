//! What a circuit loses without each of its nodes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tch::Tensor;

use super::{
    batch::Batch,
    controls::is_clearly_above,
    graph::{Graph, Link, Node},
    pass::{Edges, Rewired},
};
use data::{Result, analysis::PromptEstimate};
use model::Backward;

/// A node is needed if the circuit loses this much faithfulness without it, in the objective or in KL.
const LEAST_LOSS: f64 = 0.01;

/// The test of one node: the circuit with that node's edges corrupted, beside the whole circuit.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NodeRow {
    pub node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span: Option<String>,
    /// The fall in faithfulness. Below 0, the node works against the correct answer.
    pub lost: PromptEstimate,
    /// The rise in KL, as a share of the corrupted run's.
    pub lost_in_kl: PromptEstimate,
    /// Whether either is 0.01 or more, with an interval above 0.
    pub needed: bool,
}

impl NodeRow {
    pub(super) fn new(graph: &Graph, node: Node, lost: PromptEstimate, lost_in_kl: PromptEstimate) -> Self {
        let needed = is_clearly_above(lost, LEAST_LOSS) || is_clearly_above(lost_in_kl, LEAST_LOSS);
        Self { node: graph.name(node), span: graph.spans.get(node.span).cloned(), lost, lost_in_kl, needed }
    }
}

/// A circuit's nodes between the embedding and the logits, in the order of their best edges.
pub(super) fn nodes(links: &[Link]) -> Vec<Node> {
    let mut seen = BTreeSet::new();
    links.iter().map(|link| link.from).filter(|&node| !node.is_embedding() && seen.insert(node)).collect()
}

/// What must be computed again when one node is left out of a circuit.
pub(super) struct Omission {
    /// The nodes that it reaches, without their spans.
    reached: BTreeSet<Node>,
    /// The other edges into those nodes and into the logits.
    links: Vec<Link>,
}

impl Omission {
    pub fn new(graph: &Graph, links: &[Link], node: Node) -> Self {
        let (mut links, mut reached) = (links.to_vec(), BTreeSet::new());
        links.sort_by_key(|link| link.to.step());
        for link in &links {
            if link.from == node || reached.contains(&link.from.without_span()) {
                reached.insert(link.to.without_span());
            }
        }
        let is_computed = |to: Node| to.stage == graph.last_stage() || reached.contains(&to.without_span());
        links.retain(|link| link.from != node && is_computed(link.to));
        Self { reached, links }
    }

    /// The final states. Nodes that are not reached send what they sent in the whole circuit's pass.
    pub fn states(&self, batch: &Batch<'_>, sent: &BTreeMap<Node, Tensor>) -> Result<Tensor> {
        let mut pass = Rewired::new(batch, Edges::Kept, &self.links, None)?;
        let unchanged = sent.iter().filter(|(node, _)| !self.reached.contains(node));
        pass.changes.extend(unchanged.map(|(&node, change)| (node, change.shallow_clone())));
        pass.run(&batch.embedded, Backward::Gradient)
    }
}
