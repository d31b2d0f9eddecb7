//! A model as a graph: every output, joined to every later input.

use super::dictionary::{DictionaryNodes, FIRST_FEATURE};
use crate::prompts::{Pair, PairSet};
use data::{
    Result,
    error::{require, usage},
};
use model::{Model, Unit, Wiring};

const MAX_EDGES: usize = 5_000_000;
/// The span of the tokens that lie in no named one.
const OTHER: &str = "other";

/// The nodes of one stage run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tier {
    /// The model's own parts.
    Own,
    /// A dictionary of the stage's output. Later nodes read its nodes in place of the stage's own.
    Output,
    /// A dictionary of the stream after the stage. Later nodes read its nodes in place of all earlier ones.
    Stream,
}

/// A stage and a tier, whose nodes run side by side.
pub type Step = (usize, Tier);

/// The embedding, a head, a feed-forward block, a neuron, a part of a dictionary or the logits, at the tokens of one span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node {
    /// 0 for the embedding; then attention and the feed-forward block in turn; and last the logits.
    pub stage: usize,
    pub tier: Tier,
    /// A head's index. In a feed-forward stage, 0 is the block, and any other number a neuron, from 1. A dictionary
    /// numbers its own nodes.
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
        Self::own(stage, 0)
    }

    pub(super) fn own(stage: usize, head: usize) -> Self {
        Self { stage, tier: Tier::Own, head, span: 0 }
    }

    pub fn step(self) -> Step {
        (self.stage, self.tier)
    }

    pub(super) fn is_embedding(self) -> bool {
        self.step() == (0, Tier::Own)
    }

    pub fn is_feature(self) -> bool {
        self.tier != Tier::Own && self.head >= FIRST_FEATURE
    }

    pub(super) fn without_span(self) -> Self {
        Self { span: 0, ..self }
    }

    pub fn is_neuron(self) -> bool {
        self.tier == Tier::Own && self.stage.is_multiple_of(2) && self.head > 0
    }

    /// All heads of a layer together are no node.
    pub(super) fn of(unit: Unit) -> Option<Self> {
        let (stage, head) = match unit {
            Unit::Head { layer, head } => (2 * layer - 1, head - 1),
            Unit::Neuron { layer, neuron } => (2 * layer, neuron),
            Unit::FeedForward { layer } => (2 * layer, 0),
            Unit::Attention { .. } => return None,
        };
        Some(Self::own(stage, head))
    }

    /// The unit of one of the model's own nodes between the embedding and the logits.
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    pub layers: usize,
    pub heads: usize,
    /// Empty if nodes are not split by span.
    pub spans: Vec<String>,
    /// The neurons that are nodes of their own, in order. Their block's node stands for its other neurons.
    pub neurons: Vec<Node>,
    /// In the order of their steps.
    pub dictionaries: Vec<DictionaryNodes>,
}

impl Graph {
    pub fn new(model: &Model, pairs: &PairSet, by_span: bool) -> Result<Self> {
        let mut graph = Self { layers: model.layers(), heads: model.heads(), ..Self::default() };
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

    pub fn is_head(&self, node: Node) -> bool {
        node.tier == Tier::Own && self.is_attention(node.stage)
    }

    /// Whether a node is one of many alike: a head, a neuron or a feature.
    pub(super) fn has_peers(&self, node: Node) -> bool {
        self.is_head(node) || node.is_neuron() || node.is_feature()
    }

    /// Whether an edge touches no head, neuron or feature. Those edges move nothing between tokens, and many
    /// behaviours pass through the same ones.
    pub fn is_trunk(&self, link: &Link) -> bool {
        !self.has_peers(link.from) && !self.has_peers(link.to)
    }

    /// The index of the dictionary whose nodes make up a step.
    pub(super) fn dictionary_index(&self, step: Step) -> Option<usize> {
        self.dictionaries.iter().position(|dictionary| dictionary.step() == step)
    }

    pub fn dictionary_at(&self, step: Step) -> Option<&DictionaryNodes> {
        self.dictionary_index(step).map(|index| &self.dictionaries[index])
    }

    /// Whether a transcoder takes the place of a stage's block.
    pub(super) fn is_transcoded(&self, stage: usize) -> bool {
        self.dictionary_at((stage, Tier::Output)).is_some_and(|dictionary| dictionary.is_transcoder)
    }

    pub(super) fn neurons_in(&self, stage: usize) -> &[Node] {
        let before = |stage| self.neurons.partition_point(|neuron| neuron.stage < stage);
        &self.neurons[before(stage)..before(stage + 1)]
    }

    /// The [`Node::head`] of each node of a step, in order.
    fn members(&self, step @ (stage, tier): Step) -> Vec<usize> {
        if tier != Tier::Own {
            return self.dictionary_at(step).into_iter().flat_map(DictionaryNodes::members).collect();
        }
        let heads = 0..if self.is_attention(stage) { self.heads } else { 1 };
        heads.chain(self.neurons_in(stage).iter().map(|neuron| neuron.head)).collect()
    }

    /// Every node in order, without spans.
    pub(super) fn nodes(&self) -> Vec<Node> {
        let steps = (0..=self.last_stage())
            .flat_map(|stage| [Tier::Own, Tier::Output, Tier::Stream].map(|tier| (stage, tier)));
        let of_step = |step @ (stage, tier): Step| {
            self.members(step).into_iter().map(move |head| Node { stage, tier, head, span: 0 })
        };
        steps.flat_map(of_step).collect()
    }

    /// Whether the nodes of one step read those of another.
    fn reads(&self, model: &Model, to: Step, from: Step) -> bool {
        // What is read has been written before this step.
        let limit = match to {
            (stage, _) if self.is_transcoded(stage) && to.1 == Tier::Own => return false,
            (stage, Tier::Output) if !self.is_transcoded(stage) => return from == (stage, Tier::Own),
            (_, Tier::Stream) => to,
            (stage, _) => (stages_read(model, stage), Tier::Own),
        };
        let hides = |step: Step| from < step && step < limit && (step.1 == Tier::Stream || step.0 == from.0);
        from < limit && !self.dictionaries.iter().map(DictionaryNodes::step).any(hides)
    }

    /// Every edge. The logits are read only in the spans that hold a read-out, unless the head reads all tokens.
    pub fn links(&self, model: &Model, pairs: &PairSet) -> Result<Vec<Link>> {
        let mut is_read = vec![model.reads_mean(); self.span_count()];
        for pair in &pairs.pairs {
            let spans = self.spans_of(pair);
            pair.clean.readouts.iter().for_each(|&token| is_read[spans[token]] = true);
        }
        let mut links = Vec::new();
        let in_spans = |node: Node| (0..self.span_count()).map(move |span| Node { span, ..node });
        let nodes = Vec::from_iter(self.nodes().into_iter().flat_map(in_spans));
        let (mut senders, mut step) = (Vec::new(), (0, Tier::Own));
        for &to in &nodes {
            if to.step() != step {
                step = to.step();
                let by_step = nodes.chunk_by(|a, b| a.step() == b.step());
                senders = by_step
                    .filter(|from| self.reads(model, step, from[0].step()))
                    .flatten()
                    .copied()
                    .collect();
            }
            let ports: &[Port] = match to.stage {
                _ if self.is_head(to) => &Port::OF_HEADS,
                stage if stage < self.last_stage() || is_read[to.span] => &[Port::Stream],
                _ => &[],
            };
            for &port in ports {
                let reaching =
                    senders.iter().copied().filter(|from| port.crosses_positions() || from.span == to.span);
                links.extend(reaching.map(|from| Link { to, port, from }));
            }
            require!(
                links.len() <= MAX_EDGES,
                "the graph has more than {MAX_EDGES} edges, which is the limit; take fewer spans, neurons or features as nodes"
            );
        }
        Ok(links)
    }

    /// A node's name, such as `L9H9`. It counts from 0, and leaves out the span.
    pub fn name(&self, node: Node) -> String {
        match node.stage {
            _ if let Some(dictionary) = self.dictionary_at(node.step()) => dictionary.name_of(node.head),
            0 => "embedding".to_owned(),
            stage if stage == self.last_stage() => "logits".to_owned(),
            _ => node.unit().to_string(),
        }
    }

    /// The node and port that a name such as `L9H9.q` stands for.
    pub fn parse(&self, name: &str, span: Option<&str>) -> Result<(Node, Port)> {
        let of_dictionary = self.dictionaries.iter().find_map(|dictionary| dictionary.parse(name.trim()));
        let (node, port) =
            of_dictionary.map_or_else(|| self.parse_own(name), |node| Ok((node, Port::Stream)))?;
        let span = match span {
            None if self.spans.is_empty() => Some(0),
            _ => self.spans.iter().position(|known| Some(known.as_str()) == span),
        };
        let span = span.ok_or_else(|| usage!("`{name}` has no span that `spans` lists; correct either"))?;
        Ok((Node { span, ..node }, port))
    }

    fn parse_own(&self, name: &str) -> Result<(Node, Port)> {
        require!(
            !name.contains(':'),
            "`{name}` is a feature that `dictionaries` does not list; add it there"
        );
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
        Ok((node, port))
    }
}

/// How many stages have written to the stream that a stage reads.
pub(super) fn stages_read(model: &Model, stage: usize) -> usize {
    stage - usize::from(model.wiring == Wiring::Parallel && stage.is_multiple_of(2))
}
