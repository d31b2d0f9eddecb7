//! A model as a graph: every output, joined to every later input.

use crate::prompts::{Pair, PairSet};
use data::{
    Result,
    error::{require, usage},
};
use model::{HeadName, Model, Wiring};

const MAX_EDGES: usize = 5_000_000;
/// The span of the tokens that lie in no named one.
const OTHER: &str = "other";

/// The embedding, a head, a feed-forward block or the logits, at the tokens of one span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node {
    /// 0 for the embedding; then attention and the feed-forward block in turn; and last the logits.
    pub stage: usize,
    /// An index; 0 outside attention.
    pub head: usize,
    /// An index; 0 if nodes are not split by span.
    pub span: usize,
}

impl Node {
    /// The layer, from 1; 0 for the embedding.
    pub fn layer(self) -> usize {
        self.stage.div_ceil(2)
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
}

impl Graph {
    pub fn new(model: &Model, pairs: &PairSet, by_span: bool) -> Result<Self> {
        let mut graph = Self { layers: model.layers(), heads: model.heads(), spans: Vec::new() };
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

    /// The number of nodes in a stage: its heads, or 1 outside attention.
    pub fn width(&self, stage: usize) -> usize {
        if self.is_attention(stage) { self.heads } else { 1 }
    }

    /// How many heads and blocks, with the embedding, come before a stage.
    pub fn senders_before(&self, stage: usize) -> usize {
        (0..stage).map(|earlier| self.width(earlier)).sum()
    }

    fn nodes(&self, stage: usize) -> impl Iterator<Item = Node> + use<> {
        let spans = self.span_count();
        (0..self.width(stage)).flat_map(move |head| (0..spans).map(move |span| Node { stage, head, span }))
    }

    /// Every edge. The logits are read only in the spans that hold a read-out.
    pub fn links(&self, model: &Model, pairs: &PairSet) -> Result<Vec<Link>> {
        let mut is_read = vec![false; self.span_count()];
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
                "the graph has more than {MAX_EDGES} edges, which is the limit; name fewer spans, or take whole nodes"
            );
        }
        Ok(links)
    }

    /// A node's name, such as `L9H9`. It counts from 0, and leaves out the span.
    pub fn name(&self, node: Node) -> String {
        match node.stage {
            0 => "embedding".to_owned(),
            stage if stage == self.last_stage() => "logits".to_owned(),
            stage if self.is_attention(stage) => HeadName::new(node.layer(), node.head + 1).to_string(),
            _ => format!("L{}MLP", node.layer() - 1),
        }
    }

    /// The node and port that a name such as `L9H9.q` stands for.
    pub fn parse(&self, name: &str, span: Option<&str>) -> Result<(Node, Port)> {
        let typed = name.trim().to_lowercase();
        let with_port = |port: Port| Some((typed.strip_suffix(port.suffix())?, port));
        let (bare, port) = Port::OF_HEADS.into_iter().find_map(with_port).unwrap_or((&typed, Port::Stream));
        let block = || bare.strip_prefix('l')?.strip_suffix("mlp")?.parse::<u16>().ok();
        let place = match (bare, bare.parse::<HeadName>()) {
            ("embedding", _) => Some((0, 0)),
            ("logits", _) => Some((self.last_stage(), 0)),
            (_, Ok(HeadName { layer: Some(layer), head })) => {
                (layer <= self.layers && head <= self.heads).then(|| (2 * layer - 1, head - 1))
            }
            _ => {
                block().map(usize::from).filter(|&layer| layer < self.layers).map(|layer| (2 * layer + 2, 0))
            }
        };
        let (stage, head) = place.ok_or_else(|| {
            usage!(
                "`{name}` is no part of a model with {} layers of {} heads; write embedding, logits, or names from 0 such \
                 as L0H0, L0H0.q and L0MLP",
                self.layers,
                self.heads
            )
        })?;
        let span = match span {
            None if self.spans.is_empty() => Some(0),
            _ => self.spans.iter().position(|known| Some(known.as_str()) == span),
        };
        let span = span.ok_or_else(|| usage!("`{name}` has no span that `spans` lists; correct either"))?;
        Ok((Node { stage, head, span }, port))
    }
}

/// How many stages have written to the stream that a stage reads.
pub(super) fn stages_read(model: &Model, stage: usize) -> usize {
    stage - usize::from(model.wiring == Wiring::Parallel && stage.is_multiple_of(2))
}
