//! The forward pass in which each receiver reads a stream of its own, made of some senders' outputs in this pass and
//! the others' in the corrupted run. Shapes are as in [`super::batch`].

use std::collections::{BTreeMap, BTreeSet};

use tch::Tensor;

use super::{
    batch::{Batch, PROJECTED},
    features::Parts,
    graph::{Link, Node, Port, Step, Tier, stages_read},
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
    /// The features that the edges name. Those of a random circuit are not among the graph's.
    features: BTreeSet<Node>,
    /// What a named edge adds to the stream that all other edges make.
    pub changes: BTreeMap<Node, Tensor>,
    /// The stream of this pass; it is followed only if edges are removed.
    pub live: Stream<'a>,
    /// What each step has read: queries, keys and values, or each node's input.
    pub inputs: BTreeMap<Step, Vec<Tensor>>,
    /// The hidden layer of each feed-forward block that was computed.
    pub hidden: Vec<Tensor>,
    /// If edges are removed, the sum of each dictionary's nodes.
    pub reconstructed: Vec<Tensor>,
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
            features: ends.clone().filter(|node| node.is_feature()).collect(),
            neurons: ends
                .filter(|node| node.is_neuron())
                .chain(batch.graph.neurons.iter().copied())
                .collect(),
            changes: BTreeMap::new(),
            live: Stream::new(batch.model, batch.graph, &batch.hooks, &batch.embedded, Backward::Gradient),
            inputs: BTreeMap::new(),
            hidden: Vec::new(),
            reconstructed: Vec::new(),
        })
    }

    /// The final states, `[C × B, read-out, D]`, from an embedding, `[C, B, N, D]`.
    pub fn run(&mut self, embedded: &Tensor, backward: Backward) -> Result<Tensor> {
        self.begin(embedded, backward)?;
        (0..self.batch.graph.last_stage()).try_for_each(|stage| self.run_stage(stage))?;
        self.finish()
    }

    pub fn begin(&mut self, embedded: &Tensor, backward: Backward) -> Result<()> {
        let batch = self.batch;
        self.live = Stream::new(batch.model, batch.graph, &batch.hooks, embedded, backward);
        self.send(Node::whole(0), embedded, &batch.corrupted.added[0], Ok)
    }

    /// Runs the nodes of one stage. If edges are kept, the stage reads nothing of this pass but its `changes`.
    pub fn run_stage(&mut self, stage: usize) -> Result<()> {
        data::interrupt::check()?;
        let graph = self.batch.graph;
        if stage > 0 && self.is_computed((stage, Tier::Own), None) && !graph.is_transcoded(stage) {
            let layer = stage.div_ceil(2);
            if stage % 2 == 1 { self.attend(layer) } else { self.feed_forward(layer) }?;
        }
        for step in [(stage, Tier::Output), (stage, Tier::Stream)] {
            if let Some(index) = graph.dictionary_index(step).filter(|_| self.is_computed(step, None)) {
                self.reconstruct(index)?;
            }
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<Tensor> {
        let batch = self.batch;
        batch.finish(&self.enter(Node::whole(batch.graph.last_stage()))?, self.live.backward)
    }

    /// Whether anything will ask for gradients at [`Rewired::inputs`] or [`Rewired::hidden`].
    fn keeps_inputs(&self) -> bool {
        self.live.after[0].requires_grad()
    }

    fn receivers(&self, step @ (stage, tier): Step) -> impl Iterator<Item = (Node, Port)> {
        let later = self.incoming.range((Node { tier, ..Node::whole(stage) }, Port::Queries)..);
        later.map(|(&receiver, _)| receiver).take_while(move |(node, _)| node.step() == step)
    }

    /// Whether one member of a step is computed, or else any.
    fn is_computed(&self, step: Step, member: Option<usize>) -> bool {
        self.edges == Edges::Removed
            || self.receivers(step).any(|(node, _)| member.is_none_or(|member| member == node.head))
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

    /// A receiver's own stream; or for a dictionary of a stage's output, its own version of that output.
    fn read(&self, receiver: Node, port: Port) -> Result<Tensor> {
        let mut changes = Vec::new();
        for (sender, weight) in self.incoming.get(&(receiver, port)).into_iter().flatten() {
            // A sender that was not computed has its corrupted output.
            let Some(change) = self.changes.get(&sender.without_span()) else { continue };
            let tokens = self.batch.spans.f_get(sender.span as i64)?;
            changes.push((sender.step(), change, weight.iter().try_fold(tokens, |gate, by| gate.f_mul(by))?));
        }
        match receiver.step() {
            (stage, Tier::Stream) => self.background().changed(stage + 1, &changes),
            (stage, Tier::Output) if !self.batch.graph.is_transcoded(stage) => {
                self.background().normed_output(stage, &changes)
            }
            (stage, _) => self.background().changed(stages_read(self.batch.model, stage), &changes),
        }
    }

    /// The input of any node but a head, as a tensor that has a gradient of its own.
    fn enter(&mut self, receiver: Node) -> Result<Tensor> {
        let stream = self.read(receiver, Port::Stream)?.f_alias()?;
        if self.keeps_inputs() {
            self.inputs.entry(receiver.step()).or_default().push(stream.shallow_clone());
        }
        Ok(stream)
    }

    fn feed_forward(&mut self, layer: usize) -> Result<()> {
        let (batch, model, backward) = (self.batch, self.batch.model, self.live.backward);
        let (block, whole) = (model.block(layer), Node::whole(2 * layer));
        let neurons = Vec::from_iter(self.neurons.range(whole..Node::whole(2 * layer + 1)).copied());
        let mut sum = None;
        if self.is_computed(whole.step(), Some(0)) {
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
            if self.keeps_inputs() {
                self.hidden.push(hidden);
            }
            sum = Some(output).filter(|_| self.edges == Edges::Removed);
        }
        for neuron in neurons {
            if self.is_computed(neuron.step(), Some(neuron.head)) {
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

    /// Runs the nodes of one dictionary. Each encodes its own input in full, since features may compete.
    fn reconstruct(&mut self, index: usize) -> Result<()> {
        let (dictionary, backward) = (&self.batch.graph.dictionaries[index], self.live.backward);
        let step = dictionary.step();
        let named = self.features.iter().filter(|node| node.step() == step).map(|node| node.head);
        let members = BTreeSet::from_iter(dictionary.members().chain(named));
        let parts = Parts::new(self.batch, index, &members)?;
        let [corrupted_read, corrupted_written] = &parts.runs[1];
        let corrupted = parts.basis.encode(corrupted_read)?;
        // The nodes that no edge reaches share one input.
        let (mut shared, mut sum) = (None::<Tensor>, parts.basis.bias()?);
        for node in members.into_iter().map(|member| dictionary.node(member)) {
            if !self.is_computed(step, Some(node.head)) {
                continue;
            }
            let input = self.enter(node)?;
            let (read, is_reached) =
                (parts.read(&input, backward)?, self.incoming.contains_key(&(node, Port::Stream)));
            let activations = match shared.as_ref().filter(|_| !is_reached) {
                Some(shared) => shared.shallow_clone(),
                None => parts.basis.encode(&read.f_detach()?)?,
            };
            let output =
                parts.output(node.head, [&read, &activations], || parts.written(&input, backward))?;
            if self.senders.contains(&node) {
                let old = parts.output(node.head, [corrupted_read, &corrupted], || {
                    Ok(corrupted_written.shallow_clone())
                })?;
                self.send(node, &output, &old, Ok)?;
            }
            shared = shared.or((!is_reached).then_some(activations));
            sum = if self.edges == Edges::Removed { sum.f_add(&output)? } else { sum };
        }
        if self.edges == Edges::Kept {
            return Ok(());
        }
        self.reconstructed.push(sum.shallow_clone());
        if dictionary.is_transcoder { self.live.push(sum) } else { self.live.replace(step, sum) }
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
            for (head, _) in self.receivers((stage, Tier::Own)).filter(|receiver| receiver.1 == port) {
                let normed = model.attention_input(block, &self.read(head, port)?, backward)?;
                let projected =
                    attention.project_head(PROJECTED[port as usize], head.head, &normed, backward)?;
                own.f_get(head.span as i64)?.f_select(2, head.head as i64)?.f_copy_(&projected)?;
            }
            inputs.push(own);
        }
        let outputs = batch.attend(layer, &inputs)?;
        if self.keeps_inputs() {
            self.inputs.insert((stage, Tier::Own), inputs);
        }

        for head in 0..model.heads() {
            if self.is_computed((stage, Tier::Own), Some(head)) {
                let of_head = |all: &Tensor| all.f_select(2, head as i64);
                let sender = Node::own(stage, head);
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
