//! The forward pass in which each receiver reads a stream of its own, made of some senders' outputs in this pass and
//! the others' in the corrupted run. Shapes are as in [`super::batch`].

use std::collections::{BTreeMap, BTreeSet};

use tch::Tensor;

use super::{
    batch::{Batch, PROJECTED},
    graph::{Link, Node, Port, stages_read},
    stream::Stream,
};
use data::Result;
use model::Backward;

/// What a pass does with the edges that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Edges {
    /// Only these edges carry this pass's outputs. Nodes that they do not reach are not computed.
    Kept,
    /// Only these edges carry the corrupted run's outputs.
    Removed,
}

type WeightedSender = (Node, Option<Tensor>);

/// A pass that is under way.
pub(super) struct Rewired<'a> {
    batch: &'a Batch<'a>,
    edges: Edges,
    /// For each receiver, its edges in the order of their senders, each with any weight. Only keys and values are
    /// told apart by span; elsewhere one tensor serves all spans.
    incoming: BTreeMap<(Node, Port), Vec<WeightedSender>>,
    senders: BTreeSet<Node>,
    /// What a named edge adds to the stream that all other edges make.
    changes: BTreeMap<Node, Tensor>,
    /// The stream of this pass; it is followed only if edges are removed.
    pub live: Stream<'a>,
    /// What each stage from the first layer on has read: queries, keys and values, or one stream.
    pub inputs: Vec<Vec<Tensor>>,
}

fn without_span(node: Node) -> Node {
    Node { span: 0, ..node }
}

impl<'a> Rewired<'a> {
    /// `weights`, one for each link, let an edge carry a blend of the two runs.
    pub fn new(batch: &'a Batch<'a>, edges: Edges, links: &[Link], weights: Option<&Tensor>) -> Result<Self> {
        let weights = weights.map(|weights| weights.f_unbind(0)).transpose()?;
        let mut incoming = BTreeMap::<_, Vec<_>>::new();
        for (index, &Link { to, port, from }) in links.iter().enumerate() {
            let receiver = if port.crosses_positions() { to } else { without_span(to) };
            let weight = weights.as_ref().map(|weights| weights[index].shallow_clone());
            incoming.entry((receiver, port)).or_default().push((from, weight));
        }
        incoming.values_mut().for_each(|senders| senders.sort_by_key(|sender| sender.0));
        Ok(Self {
            batch,
            edges,
            incoming,
            senders: links.iter().map(|link| without_span(link.from)).collect(),
            changes: BTreeMap::new(),
            live: Stream::new(batch.model, &batch.embedded, Backward::Gradient),
            inputs: Vec::new(),
        })
    }

    /// The final states, `[C × B, read-out, D]`, from an embedding, `[C, B, N, D]`.
    pub fn run(&mut self, embedded: &Tensor, backward: Backward) -> Result<Tensor> {
        let (batch, node) = (self.batch, |stage| Node { stage, head: 0, span: 0 });
        self.live = Stream::new(batch.model, embedded, backward);
        self.send(node(0), embedded, &batch.corrupted.added[0], Ok)?;
        for layer in 1..=batch.model.layers() {
            data::interrupt::check()?;
            if self.is_computed(2 * layer - 1) {
                self.attend(layer)?;
            }
            if self.is_computed(2 * layer) {
                let block = batch.model.block(layer);
                let input = batch.model.feed_forward_input(block, &self.enter(node(2 * layer))?, backward)?;
                let output = block.feed_forward.apply(&input, backward)?;
                self.send(node(2 * layer), &output, &batch.corrupted.added[2 * layer], Ok)?;
                if self.edges == Edges::Removed {
                    self.live.push(output)?;
                }
            }
        }
        batch.finish(&self.enter(node(2 * batch.model.layers() + 1))?, backward)
    }

    fn receivers(&self, stage: usize) -> impl Iterator<Item = (Node, Port)> {
        let first = |stage| (Node { stage, head: 0, span: 0 }, Port::Queries);
        self.incoming.range(first(stage)..first(stage + 1)).map(|(&receiver, _)| receiver)
    }

    fn is_computed(&self, stage: usize) -> bool {
        self.edges == Edges::Removed || self.receivers(stage).next().is_some()
    }

    /// The stream that all the other edges make.
    fn background(&self) -> &Stream<'a> {
        if self.edges == Edges::Kept { &self.batch.corrupted } else { &self.live }
    }

    /// Records how a sender's output differs between the runs. `project` maps the difference to the stream's width.
    fn send(
        &mut self,
        sender: Node,
        live: &Tensor,
        corrupted: &Tensor,
        project: impl FnOnce(Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        if self.senders.contains(&sender) {
            let change =
                if self.edges == Edges::Kept { live.f_sub(corrupted) } else { corrupted.f_sub(live) };
            self.changes.insert(sender, project(change?)?);
        }
        Ok(())
    }

    /// A receiver's own stream.
    fn read(&self, receiver: Node, port: Port) -> Result<Tensor> {
        let mut changes = Vec::new();
        for (sender, weight) in self.incoming.get(&(receiver, port)).into_iter().flatten() {
            // A sender that was not computed has its corrupted output.
            let Some(change) = self.changes.get(&without_span(*sender)) else { continue };
            let tokens = self.batch.spans.f_get(sender.span as i64)?;
            changes.push((sender.stage, change, weight.iter().try_fold(tokens, |gate, by| gate.f_mul(by))?));
        }
        self.background().changed(stages_read(self.batch.model, receiver.stage), &changes)
    }

    /// The input of a feed-forward block or of the logits, as a tensor that has a gradient of its own.
    fn enter(&mut self, receiver: Node) -> Result<Tensor> {
        let stream = self.read(receiver, Port::Stream)?.f_alias()?;
        self.inputs.push(vec![stream.shallow_clone()]);
        Ok(stream)
    }

    fn attend(&mut self, layer: usize) -> Result<()> {
        let (batch, model, stage) = (self.batch, self.batch.model, 2 * layer - 1);
        let (block, corrupted) = (model.block(layer), &batch.heads[layer - 1]);
        let attention = &block.attention;
        let shared = match self.edges {
            Edges::Kept => corrupted.inputs.iter().map(Tensor::shallow_clone).collect(),
            Edges::Removed => {
                let normed = model.attention_input(block, &self.live.after[stage - 1], self.live.backward)?;
                PROJECTED.iter().map(|&part| attention.project(part, &normed)).collect::<Result<Vec<_>>>()?
            }
        };
        let mut inputs = Vec::new();
        for (port, shared) in Port::OF_HEADS.into_iter().zip(shared) {
            let own = shared.f_repeat([batch.versions(port), 1, 1, 1, 1, 1])?;
            for (head, _) in self.receivers(stage).filter(|receiver| receiver.1 == port) {
                let normed = model.attention_input(block, &self.read(head, port)?, self.live.backward)?;
                let projected = attention.project_head(PROJECTED[port as usize], head.head, &normed)?;
                own.f_get(head.span as i64)?.f_select(2, head.head as i64)?.f_copy_(&projected)?;
            }
            inputs.push(own);
        }
        let outputs = batch.attend(layer, &inputs)?;
        self.inputs.push(inputs);

        for head in 0..model.heads() {
            if self.edges == Edges::Removed || self.receivers(stage).any(|(node, _)| node.head == head) {
                let of_head = |all: &Tensor| all.f_select(2, head as i64);
                let sender = Node { stage, head, span: 0 };
                self.send(sender, &of_head(&outputs)?, &of_head(&corrupted.outputs)?, |change| {
                    attention.head_result(head, &change)
                })?;
            }
        }
        if self.edges == Edges::Removed {
            self.live.push(attention.output.apply(&attention.merge_heads(&outputs)?)?)?;
        }
        Ok(())
    }
}

impl Batch<'_> {
    /// The final states with some edges kept or removed.
    pub(super) fn rewired(&self, edges: Edges, links: &[Link], weights: Option<&Tensor>) -> Result<Tensor> {
        Rewired::new(self, edges, links, weights)?.run(&self.embedded, Backward::Gradient)
    }
}
