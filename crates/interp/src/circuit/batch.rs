//! The tensors that a rewired pass needs from a batch's untouched runs. A causal model leaves out the positions before
//! the first token that differs. All tensors have the clean prompts' columns; one of the corrupted run holds, for each
//! clean token, the value at the token that stands for it.
//!
//! Shapes: P spans, C copies, B inputs, N computed positions, D width, H heads, E head width.

use ndarray::Array3;
use tch::Tensor;

use super::{
    features::Sides,
    graph::{Graph, Port},
    hooks::Hooks,
    stream::Stream,
};
use crate::{
    causal::{Objective, chunk::Chunk, objective::Scorer},
    prompts::Side,
};
use data::Result;
use model::{AttentionMask, Backward, Detail, Model, Part, Rotations, Site, convert::to_tensor};

pub(super) const PROJECTED: [Part; 3] = [Part::Queries, Part::Keys, Part::Values];

/// One layer of the corrupted run.
pub(super) struct CorruptedHeads {
    /// Queries, keys and values, `[1, B, H, N, E]`.
    pub inputs: Vec<Tensor>,
    /// `[1, B, H, N, E]`.
    pub outputs: Tensor,
    /// The rotated keys, and the values, of the cached prefix.
    prefix: [Tensor; 2],
}

pub(super) struct Batch<'a> {
    pub model: &'a Model,
    pub graph: &'a Graph,
    pub hooks: Hooks<'a>,
    first: i64,
    /// The clean prompts' embedding, `[1, B, N, D]`.
    pub embedded: Tensor,
    pub corrupted: Stream<'a>,
    pub heads: Vec<CorruptedHeads>,
    /// Each layer's neurons in the corrupted run, `[1, B, N, neuron]`; empty unless some neurons are nodes.
    pub neurons: Vec<Tensor>,
    /// Each dictionary's sites, in the clean run and in the corrupted one.
    pub dictionaries: Vec<[Sides; 2]>,
    /// `[P, B, N, 1]`: 1 at the tokens of each span.
    pub spans: Tensor,
    attention_mask: AttentionMask,
    rotations: Rotations,
    readout: Tensor,
    /// `[B, N]`, if there is any padding.
    is_real: Option<Tensor>,
    pub scorer: Scorer<'a>,
    pub divergence: Scorer<'a>,
    /// The objective in the clean run and in the corrupted one, `[1, B]`.
    pub scores: [Tensor; 2],
}

fn neuron_sites(model: &Model, graph: &Graph) -> impl Iterator<Item = Site> {
    (1..=model.layers())
        .filter(|_| !graph.neurons.is_empty())
        .map(|layer| Site::Detail(layer, Detail::Neurons))
}

/// The sites that a [`Chunk`] must keep for a [`Batch`].
pub(super) fn needed_sites(model: &Model, graph: &Graph) -> Vec<Site> {
    let parts =
        PROJECTED.into_iter().chain([Part::HeadOutputs, Part::AttentionOutput, Part::FeedForwardOutput]);
    let sites = parts.flat_map(|part| Site::in_every_layer(part, model.layers()));
    let bases = graph.dictionaries.iter().filter_map(|dictionary| dictionary.basis().ok());
    let sites = sites.chain(bases.flat_map(|basis| [basis.reads(), basis.writes()]));
    sites.chain(neuron_sites(model, graph)).chain([Site::Embedding]).collect()
}

/// A copy of the positions from `first` on, under an axis of copies.
fn crop(tensor: &Tensor, site: Site, first: i64) -> Result<Tensor> {
    Ok(tensor.f_slice(site.position_axis(), first, None, 1)?.f_contiguous()?.f_unsqueeze(0)?)
}

impl<'a> Batch<'a> {
    pub fn new(model: &'a Model, graph: &'a Graph, chunk: &Chunk<'_>, objective: Objective) -> Result<Self> {
        let (prompts, clean) = (&chunk.prompts, &chunk.runs[0]);
        let differing = chunk
            .pairs
            .iter()
            .zip(&prompts.starts)
            .filter_map(|(pair, start)| pair.changed().next().map(|index| (start + index) as i64));
        let first = differing
            .chain(prompts.readouts.iter().copied())
            .min()
            .filter(|_| model.can_skip_prefix())
            .unwrap_or(0);
        let (input, (inputs, positions)) = (model.input(prompts)?, prompts.mask.dim());
        let (rotations, attention_mask) =
            (Rotations::new(model, &input)?, AttentionMask::new(model, &input)?);
        let is_real = input.mask.as_ref().map(|mask| mask.f_slice(1, first, None, 1)).transpose()?;
        let hooks = Hooks::new(model, input);

        let corrupted = |site| chunk.incoming(Side::Clean, site);
        let recorded = |site| crop(&corrupted(site)?, site, first);
        let (mut stream, mut heads) =
            (Stream::new(model, graph, &hooks, &recorded(Site::Embedding)?, Backward::Gradient), Vec::new());
        for layer in 1..=model.layers() {
            let site = |part| Site::Layer(layer, part);
            let (attention, outputs) = (&model.block(layer).attention, recorded(site(Part::HeadOutputs))?);
            // What was recorded has had its norm and its hook, and the stream applies those itself.
            stream.push(match stream.acts_on_output(2 * layer - 1) {
                true => attention.output.apply(&attention.merge_heads(&outputs)?)?,
                false => recorded(site(Part::AttentionOutput))?,
            })?;
            stream.push(match stream.acts_on_output(2 * layer) {
                true => model
                    .block(layer)
                    .feed_forward
                    .down
                    .apply(&recorded(Site::Detail(layer, Detail::Neurons))?)?,
                false => recorded(site(Part::FeedForwardOutput))?,
            })?;
            let keys = corrupted(site(Part::Keys))?;
            let keys = rotations.apply(attention, &keys)?;
            let prefix = |all: Tensor| all.f_narrow(2, 0, first)?.f_contiguous();
            heads.push(CorruptedHeads {
                inputs: PROJECTED.into_iter().map(|part| recorded(site(part))).collect::<Result<_>>()?,
                outputs,
                prefix: [prefix(keys)?, prefix(corrupted(site(Part::Values))?)?],
            });
        }

        let mut spans = Array3::<f32>::zeros((graph.span_count(), inputs, positions));
        for (input, (pair, start)) in chunk.pairs.iter().zip(&prompts.starts).enumerate() {
            for (token, span) in graph.spans_of(pair).into_iter().enumerate() {
                spans[[span, input, start + token]] = 1.0;
            }
        }
        let later = |tensor: &Tensor| Ok(tensor.f_slice(2, first, None, 1)?);
        let of_clean = |site| crop(&clean.activations.get(site)?, site, first);
        let sides = |dictionary: &super::DictionaryNodes| {
            let (reads, writes) = (dictionary.basis()?.reads(), dictionary.basis()?.writes());
            Ok([[of_clean(reads)?, of_clean(writes)?], [recorded(reads)?, recorded(writes)?]])
        };
        let answers = Vec::from_iter(chunk.pairs.iter().map(|pair| &pair.answers));
        Ok(Self {
            model,
            graph,
            hooks,
            first,
            embedded: of_clean(Site::Embedding)?,
            dictionaries: graph.dictionaries.iter().map(sides).collect::<Result<_>>()?,
            corrupted: stream,
            heads,
            neurons: neuron_sites(model, graph).map(recorded).collect::<Result<_>>()?,
            spans: later(&to_tensor(spans.view(), model.device())?)?.f_unsqueeze(3)?,
            attention_mask: attention_mask.map(later)?,
            rotations: rotations.map(later)?,
            is_real,
            readout: to_tensor(prompts.readouts.view(), model.device())?.f_sub_scalar(first)?,
            scorer: Scorer::new(model, objective, &answers, &clean.states)?
                .with(chunk.scorer.custom.as_ref()),
            divergence: Scorer::new(model, Objective::Kl, &answers, &clean.states)?,
            scores: chunk.scores.each_ref().map(Tensor::shallow_clone),
        })
    }

    /// The number of positions that are computed, over all inputs.
    pub fn rows(&self) -> usize {
        self.spans.numel() / self.spans.size()[0] as usize
    }

    /// A site's tensor in the clean run minus its tensor in the corrupted run.
    pub fn difference(&self, chunk: &Chunk<'_>, site: Site) -> Result<Tensor> {
        let clean = crop(&chunk.runs[0].activations.get(site)?, site, self.first)?;
        Ok(clean.f_sub(&crop(&chunk.incoming(Side::Clean, site)?, site, self.first)?)?)
    }

    /// How many sets of a port's tensor there are: the queries of each span have keys and values of their own.
    pub fn versions(&self, port: Port) -> i64 {
        if port.crosses_positions() { self.spans.size()[0] } else { 1 }
    }

    /// The heads' outputs, `[C, B, H, N, E]`, from queries, keys and values, `[1 or P, C, B, H, N, E]`.
    pub fn attend(&self, layer: usize, inputs: &[Tensor]) -> Result<Tensor> {
        let attention = &self.model.block(layer).attention;
        let hooked = |part, tensor| self.hooks.at(Site::Layer(layer, part), tensor);
        let inputs =
            PROJECTED.into_iter().zip(inputs).map(|(part, input)| hooked(part, input.shallow_clone()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let rotate = |x| self.rotations.apply(attention, x);
        let whole = |prefix: &Tensor, own: &Tensor| {
            let prefix = prefix.f_expand([&own.size()[..2], &[-1; 4]].concat(), false)?;
            Tensor::f_cat(&[&prefix, own], -2)
        };
        let [keys, values] = &self.heads[layer - 1].prefix;
        let (queries, keys) = (rotate(&inputs[0])?, whole(keys, &rotate(&inputs[1])?)?);
        let mixed = self.mix(layer, [&queries, &keys, &whole(values, &inputs[2])?])?;
        let outputs = match self.versions(Port::Keys) {
            1 => mixed.f_squeeze_dim(0)?,
            _ => {
                mixed.f_mul(&self.spans.f_unsqueeze(2)?.f_unsqueeze(1)?)?.f_sum_dim_intlist(0, false, None)?
            }
        };
        hooked(Part::HeadOutputs, outputs)
    }

    fn mix(&self, layer: usize, [queries, keys, values]: [&Tensor; 3]) -> Result<Tensor> {
        let (attention, mask) = (&self.model.block(layer).attention, &self.attention_mask);
        let [at_scores, at_pattern] = [Part::Scores, Part::Pattern].map(|part| Site::Layer(layer, part));
        if !self.hooks.want(at_scores) && !self.hooks.want(at_pattern) {
            if let Some(outputs) = attention.fused_if_short([queries, keys, values], None, mask)? {
                return Ok(outputs);
            } else if attention.is_fused(self.spans.size4()?.2) {
                return attention.fused([queries, keys, values], mask);
            }
        }
        let mut scores = mask.apply(attention, attention.scores(queries, keys, None)?)?;
        if self.hooks.want(at_scores) {
            scores = mask.apply(attention, self.hooks.at(at_scores, scores)?)?;
        }
        attention.mix(&self.hooks.at(at_pattern, attention.pattern(&scores)?)?, values, None)
    }

    /// The final states, `[C × B, read-out, D]`, from the stream that the logits read.
    pub fn finish(&self, stream: &Tensor, backward: Backward) -> Result<Tensor> {
        let readout = self.readout.f_repeat([stream.size4()?.0, 1])?;
        self.model.final_states(&stream.f_flatten(0, 1)?, [Some(&readout), self.is_real.as_ref()], |states| {
            self.hooks.at(
                Site::Detail(self.model.layers(), Detail::FinalNorm),
                self.model.normalise(states, backward)?,
            )
        })
    }
}
