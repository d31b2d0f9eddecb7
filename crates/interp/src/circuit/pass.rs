//! The forward pass in which each receiver reads a stream of its own, made of some senders' outputs in this pass and
//! the others' in the corrupted run. Shapes are as in [`super::batch`].

use std::collections::{BTreeMap, BTreeSet};

use tch::Tensor;

use super::{
    batch::{Batch, PROJECTED},
    graph::{Link, Node, Port, stages_read},
    neurons::{Split, one_neuron},
    stream::Stream,
};
use data::Result;
use model::{Backward, Part, Site};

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
    /// The graph's neurons, and any others that the edges name.
    neurons: BTreeSet<Node>,
    /// What a named edge adds to the stream that all other edges make.
    pub changes: BTreeMap<Node, Tensor>,
    /// The stream of this pass; it is followed only if edges are removed.
    pub live: Stream<'a>,
    /// What each stage from the first layer on has read: queries, keys and values, or each node's stream.
    pub inputs: Vec<Vec<Tensor>>,
    /// The hidden layer of each feed-forward block that was computed.
    pub hidden: Vec<Tensor>,
}

impl<'a> Rewired<'a> {
    /// `weights`, `[link, B, 1, 1]`, let an edge carry a blend of the two runs.
    pub fn new(batch: &'a Batch<'a>, edges: Edges, links: &[Link], weights: Option<&Tensor>) -> Result<Self> {
        let weights = weights.map(|weights| weights.f_unbind(0)).transpose()?;
        let mut incoming = BTreeMap::<_, Vec<_>>::new();
        for (index, &Link { to, port, from }) in links.iter().enumerate() {
            let receiver = if port.crosses_positions() { to } else { to.without_span() };
            let weight = weights.as_ref().map(|weights| weights[index].shallow_clone());
            incoming.entry((receiver, port)).or_default().push((from, weight));
        }
        incoming.values_mut().for_each(|senders| senders.sort_by_key(|sender| sender.0));
        let ends = links.iter().flat_map(|link| [link.from, link.to]).map(Node::without_span);
        Ok(Self {
            batch,
            edges,
            incoming,
            senders: links.iter().map(|link| link.from.without_span()).collect(),
            neurons: ends
                .filter(|node| node.is_neuron())
                .chain(batch.graph.neurons.iter().copied())
                .collect(),
            changes: BTreeMap::new(),
            live: Stream::new(batch.model, batch.graph, &batch.hooks, &batch.embedded, Backward::Gradient),
            inputs: Vec::new(),
            hidden: Vec::new(),
        })
    }

    /// The final states, `[C × B, read-out, D]`, from an embedding, `[C, B, N, D]`.
    pub fn run(&mut self, embedded: &Tensor, backward: Backward) -> Result<Tensor> {
        let batch = self.batch;
        self.live = Stream::new(batch.model, batch.graph, &batch.hooks, embedded, backward);
        self.send(Node::whole(0), embedded, &batch.corrupted.added[0], Ok)?;
        for layer in 1..=batch.model.layers() {
            data::interrupt::check()?;
            if self.is_computed(2 * layer - 1, None) {
                self.attend(layer)?;
            }
            if self.is_computed(2 * layer, None) {
                self.feed_forward(layer)?;
            }
        }
        self.inputs.push(Vec::new());
        batch.finish(&self.enter(Node::whole(batch.graph.last_stage()))?, backward)
    }

    fn receivers(&self, stage: usize) -> impl Iterator<Item = (Node, Port)> {
        let first = |stage| (Node::whole(stage), Port::Queries);
        self.incoming.range(first(stage)..first(stage + 1)).map(|(&receiver, _)| receiver)
    }

    /// Whether one member of a stage is computed, or else any.
    fn is_computed(&self, stage: usize, member: Option<usize>) -> bool {
        self.edges == Edges::Removed
            || self.receivers(stage).any(|(node, _)| member.is_none_or(|member| member == node.head))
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
            let Some(change) = self.changes.get(&sender.without_span()) else { continue };
            let tokens = self.batch.spans.f_get(sender.span as i64)?;
            changes.push((sender.stage, change, weight.iter().try_fold(tokens, |gate, by| gate.f_mul(by))?));
        }
        self.background().changed(stages_read(self.batch.model, receiver.stage), &changes)
    }

    /// The stream of a feed-forward block, a neuron or the logits, as a tensor that has a gradient of its own.
    fn enter(&mut self, receiver: Node) -> Result<Tensor> {
        let stream = self.read(receiver, Port::Stream)?.f_alias()?;
        self.inputs.last_mut().into_iter().for_each(|stage| stage.push(stream.shallow_clone()));
        Ok(stream)
    }

    fn feed_forward(&mut self, layer: usize) -> Result<()> {
        let (batch, model, backward) = (self.batch, self.batch.model, self.live.backward);
        let (block, whole) = (model.block(layer), Node::whole(2 * layer));
        let neurons = Vec::from_iter(self.neurons.range(whole..Node::whole(2 * layer + 1)).copied());
        let mut sum = None;
        self.inputs.push(Vec::new());
        if self.is_computed(whole.stage, Some(0)) {
            let input = model.feed_forward_input(block, &self.enter(whole)?, backward)?;
            let hidden = batch.hooks.neurons(&block.feed_forward, layer, &input, backward)?;
            let site = Site::Layer(layer, Part::FeedForwardOutput);
            let mut output = match self.live.acts_on_output(whole.stage) {
                true => block.feed_forward.down.apply(&hidden)?,
                false => batch.hooks.at(site, block.feed_forward.write(&hidden, backward)?)?,
            };
            let mut corrupted = batch.corrupted.added[whole.stage].shallow_clone();
            if !neurons.is_empty() {
                let split = Split::new(model, &neurons)?;
                output = split.rest(&output, &hidden)?;
                corrupted = split.rest(&corrupted, &batch.neurons[layer - 1])?;
            }
            self.send(whole, &output, &corrupted, Ok)?;
            self.hidden.push(hidden);
            sum = Some(output).filter(|_| self.edges == Edges::Removed);
        }
        for neuron in neurons {
            if self.is_computed(neuron.stage, Some(neuron.head)) {
                let (index, direction) = (neuron.head as i64 - 1, Split::new(model, &[neuron])?.directions);
                let input = model.feed_forward_input(block, &self.enter(neuron)?, backward)?;
                let activation = one_neuron(&block.feed_forward, index)?.neurons(&input, backward)?;
                let corrupted = batch.neurons[layer - 1].f_narrow(3, index, 1)?;
                self.send(neuron, &activation, &corrupted, |change| Ok(change.f_mul(&direction)?))?;
                sum = sum.map(|sum| sum.f_addcmul(&activation, &direction)).transpose()?;
            }
        }
        sum.into_iter().try_for_each(|sum| self.live.push(sum))
    }

    fn attend(&mut self, layer: usize) -> Result<()> {
        let (batch, model, stage) = (self.batch, self.batch.model, 2 * layer - 1);
        let (block, corrupted) = (model.block(layer), &batch.heads[layer - 1]);
        let (attention, backward) = (&block.attention, self.live.backward);
        // The corrupted run's queries, keys and values serve unless they have had a hook, which would then act twice.
        let is_hooked = PROJECTED.iter().any(|&part| batch.hooks.want(Site::Layer(layer, part)));
        let shared = if self.edges == Edges::Kept && !is_hooked {
            corrupted.inputs.iter().map(Tensor::shallow_clone).collect()
        } else {
            let normed = model.attention_input(block, &self.background().after[stage - 1], backward)?;
            PROJECTED
                .iter()
                .map(|&part| attention.project(part, &normed, backward))
                .collect::<Result<Vec<_>>>()?
        };
        let mut inputs = Vec::new();
        for (port, shared) in Port::OF_HEADS.into_iter().zip(shared) {
            let own = shared.f_repeat([batch.versions(port), 1, 1, 1, 1, 1])?;
            for (head, _) in self.receivers(stage).filter(|receiver| receiver.1 == port) {
                let normed = model.attention_input(block, &self.read(head, port)?, backward)?;
                let projected =
                    attention.project_head(PROJECTED[port as usize], head.head, &normed, backward)?;
                own.f_get(head.span as i64)?.f_select(2, head.head as i64)?.f_copy_(&projected)?;
            }
            inputs.push(own);
        }
        let outputs = batch.attend(layer, &inputs)?;
        self.inputs.push(inputs);

        for head in 0..model.heads() {
            if self.is_computed(stage, Some(head)) {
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
    pub(super) fn rewired(&self, edges: Edges, links: &[Link]) -> Result<Tensor> {
        Rewired::new(self, edges, links, None)?.run(&self.embedded, Backward::Gradient)
    }

    /// The objective's distance from the corrupted run's, and KL from the clean run; each is `[copy, input]`.
    pub(super) fn objective_and_kl(&self, states: &Tensor) -> Result<[Tensor; 2]> {
        let objective = self.scorer.score(states)?.f_sub(&self.scores[1])?;
        Ok([objective, self.divergence.score(states)?])
    }
}
