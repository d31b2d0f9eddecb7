//! A model as a graph: every output, joined to every later input.

use crate::prompts::{Pair, PairSet};
use data::{
    Result,
    error::{require, usage},
};
use model::{Model, Unit, Wiring};

const MAX_EDGES: usize = 5_000_000;
/// The span of the tokens that lie in no named one.
const OTHER: &str = "other";

/// The embedding, a head, a feed-forward block, a neuron or the logits, at the tokens of one span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node {
    /// 0 for the embedding; then attention and the feed-forward block in turn; and last the logits.
    pub stage: usize,
    /// A head's index. In a feed-forward stage, 0 is the block, and any other number a neuron, from 1.
    pub head: usize,
    /// An index; 0 if nodes are not split by span.
    pub span: usize,
}

impl Node {
    /// The layer, from 1; 0 for the embedding.
    pub fn layer(self) -> usize {
        self.stage.div_ceil(2)
    }

    /// The one node of a stage that has no heads; in a feed-forward stage, the block.
    pub(super) fn whole(stage: usize) -> Self {
        Self { stage, head: 0, span: 0 }
    }

    pub(super) fn without_span(self) -> Self {
        Self { span: 0, ..self }
    }

    pub fn is_neuron(self) -> bool {
        self.stage.is_multiple_of(2) && self.head > 0
    }

    /// All heads of a layer together are no node.
    pub(super) fn of(unit: Unit) -> Option<Self> {
        let (stage, head) = match unit {
            Unit::Head { layer, head } => (2 * layer - 1, head - 1),
            Unit::Neuron { layer, neuron } => (2 * layer, neuron),
            Unit::FeedForward { layer } => (2 * layer, 0),
            Unit::Attention { .. } => return None,
        };
        Some(Self { stage, head, span: 0 })
    }

    /// The unit of a node between the embedding and the logits.
    pub fn unit(self) -> Unit {
        match (self.layer(), self.head) {
            (layer, head) if self.stage % 2 == 1 => Unit::Head { layer, head: head + 1 },
            (layer, 0) => Unit::FeedForward { layer },
            (layer, neuron) => Unit::Neuron { layer, neuron },
        }
    }
}

/// Where an edge enters its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Port {
    Queries,
    Keys,
    Values,
    /// The one input of a feed-forward block, or of the logits.
    Stream,
}

impl Port {
    pub const OF_HEADS: [Self; 3] = [Self::Queries, Self::Keys, Self::Values];

    /// Whether this port reads other positions than its own.
    pub fn crosses_positions(self) -> bool {
        matches!(self, Self::Keys | Self::Values)
    }

    pub fn suffix(self) -> &'static str {
        [".q", ".k", ".v", ""][self as usize]
    }
}

/// An edge. Into keys and values, `to.span` holds the queries that look at them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    pub to: Node,
    pub port: Port,
    pub from: Node,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    pub layers: usize,
    pub heads: usize,
    /// Empty if nodes are not split by span.
    pub spans: Vec<String>,
    /// The neurons that are nodes of their own, in order. Their block's node stands for its other neurons.
    pub neurons: Vec<Node>,
}

impl Graph {
    pub fn new(model: &Model, pairs: &PairSet, by_span: bool) -> Result<Self> {
        let mut graph =
            Self { layers: model.layers(), heads: model.heads(), spans: Vec::new(), neurons: Vec::new() };
        if by_span {
            require!(
                !pairs.spans.is_empty(),
                "the pairs of {} name no spans to split the nodes by; name some, or take whole nodes",
                pairs.source
            );
            graph.spans.clone_from(&pairs.spans);
            let has_other = |pair| graph.spans_of(pair).contains(&pairs.spans.len());
            graph.spans.extend(pairs.pairs.iter().any(has_other).then(|| OTHER.to_owned()));
        }
        Ok(graph)
    }

    pub fn span_count(&self) -> usize {
        self.spans.len().max(1)
    }

    /// The span of each token of a pair. A token in several belongs to the first.
    pub fn spans_of(&self, pair: &Pair) -> Vec<usize> {
        let named = if self.spans.is_empty() { &[][..] } else { &pair.spans };
        let mut spans = vec![named.len(); pair.clean.tokens.len()];
        for (span, tokens) in named.iter().enumerate().rev() {
            tokens.iter().for_each(|&token| spans[token] = span);
        }
        spans
    }

    /// The stage of the logits.
    pub fn last_stage(&self) -> usize {
        2 * self.layers + 1
    }

    pub fn is_attention(&self, stage: usize) -> bool {
        stage % 2 == 1 && stage < self.last_stage()
    }

    /// Whether an edge joins only the embedding, feed-forward blocks and the logits. Those edges move nothing between
    /// tokens, and many behaviours pass through the same ones.
    pub fn is_trunk(&self, link: &Link) -> bool {
        [link.from, link.to].iter().all(|node| !self.is_attention(node.stage) && !node.is_neuron())
    }

    pub(super) fn neurons_in(&self, stage: usize) -> &[Node] {
        let before = |stage| self.neurons.partition_point(|neuron| neuron.stage < stage);
        &self.neurons[before(stage)..before(stage + 1)]
    }

    /// The number of nodes in a stage, whatever their spans.
    pub fn width(&self, stage: usize) -> usize {
        if self.is_attention(stage) { self.heads } else { 1 + self.neurons_in(stage).len() }
    }

    /// A node's place among those of its stage. A block comes before its neurons.
    pub(super) fn index(&self, node: Node) -> usize {
        match node.is_neuron() {
            true => self.neurons_in(node.stage).partition_point(|neuron| neuron.head <= node.head),
            false => node.head,
        }
    }

    /// How many nodes, with the embedding, come before a stage.
    pub fn senders_before(&self, stage: usize) -> usize {
        (0..stage).map(|earlier| self.width(earlier)).sum()
    }

    fn nodes(&self, stage: usize) -> impl Iterator<Item = Node> {
        let heads = 0..if self.is_attention(stage) { self.heads } else { 1 };
        let members = heads.chain(self.neurons_in(stage).iter().map(|neuron| neuron.head));
        members.flat_map(move |head| (0..self.span_count()).map(move |span| Node { stage, head, span }))
    }

    /// Every edge. The logits are read only in the spans that hold a read-out, unless the head reads all tokens.
    pub fn links(&self, model: &Model, pairs: &PairSet) -> Result<Vec<Link>> {
        let mut is_read = vec![model.reads_mean(); self.span_count()];
        for pair in &pairs.pairs {
            let spans = self.spans_of(pair);
            pair.clean.readouts.iter().for_each(|&token| is_read[spans[token]] = true);
        }
        let mut links = Vec::new();
        for to in (1..=self.last_stage()).flat_map(|stage| self.nodes(stage)) {
            let ports: &[Port] = match to.stage {
                stage if self.is_attention(stage) => &Port::OF_HEADS,
                stage if stage < self.last_stage() || is_read[to.span] => &[Port::Stream],
                _ => &[],
            };
            for &port in ports {
                let senders = (0..stages_read(model, to.stage)).flat_map(|stage| self.nodes(stage));
                let reaching = senders.filter(|from| port.crosses_positions() || from.span == to.span);
                links.extend(reaching.map(|from| Link { to, port, from }));
            }
            require!(
                links.len() <= MAX_EDGES,
                "the graph has more than {MAX_EDGES} edges, which is the limit; take fewer spans or neurons as nodes"
            );
        }
        Ok(links)
    }

    /// A node's name, such as `L9H9`. It counts from 0, and leaves out the span.
    pub fn name(&self, node: Node) -> String {
        match node.stage {
            0 => "embedding".to_owned(),
            stage if stage == self.last_stage() => "logits".to_owned(),
            _ => node.unit().to_string(),
        }
    }

    /// The node and port that a name such as `L9H9.q` stands for.
    pub fn parse(&self, name: &str, span: Option<&str>) -> Result<(Node, Port)> {
        let typed = name.trim().to_lowercase();
        let with_port = |port: Port| Some((typed.strip_suffix(port.suffix())?, port));
        let (bare, port) = Port::OF_HEADS.into_iter().find_map(with_port).unwrap_or((&typed, Port::Stream));
        let node =
            match bare {
                "embedding" => Some(Node::whole(0)),
                "logits" => Some(Node::whole(self.last_stage())),
                _ => bare.parse().ok().and_then(Node::of).filter(|node| {
                    node.layer() <= self.layers && (node.is_neuron() || node.head < self.heads)
                }),
            };
        let node = node.ok_or_else(|| {
            usage!(
                "`{name}` is no part of a model with {} layers of {} heads; write embedding, logits, or names from 0 such \
                 as L0H0, L0H0.q and L0MLP",
                self.layers,
                self.heads
            )
        })?;
        require!(
            !node.is_neuron() || self.neurons.binary_search(&node).is_ok(),
            "`{name}` is a neuron that `neurons` does not list; add it there"
        );
        let span = match span {
            None if self.spans.is_empty() => Some(0),
            _ => self.spans.iter().position(|known| Some(known.as_str()) == span),
        };
        let span = span.ok_or_else(|| usage!("`{name}` has no span that `spans` lists; correct either"))?;
        Ok((Node { span, ..node }, port))
    }
}

/// How many stages have written to the stream that a stage reads.
pub(super) fn stages_read(model: &Model, stage: usize) -> usize {
    stage - usize::from(model.wiring == Wiring::Parallel && stage.is_multiple_of(2))
}
