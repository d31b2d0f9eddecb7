//! Edge attribution: how far a sender's output differs between the runs, times the objective's gradient at one
//! receiver's input (Syed et al., arXiv 2310.10348; with integrated gradients, Hanna et al., arXiv 2403.17806;
//! or under RelP's rules, arXiv 2508.21258).
//!
//! Shapes are as in [`super::batch`]; T is B × N, S counts senders and R a stage's receivers.

use std::collections::BTreeMap;

use ndarray::Array3;
use tch::{Kind, Tensor};

use super::{
    batch::{Batch, PROJECTED, needed_sites},
    budget::cpu_tokens,
    features,
    graph::{Graph, Link, Node, Port, Step, Tier, stages_read},
    hooks::{stream_after, summed_heads},
    neurons::Split,
    pass::{Edges, Rewired},
    stream::{Stream, injects_after, norm_after},
};
use crate::causal::{Experiment, chunk::Chunk};
use data::{Error, Result};
use model::{Attention, Backward, Detail, Linear, Model, Norm, Part, Site, Wiring, convert::to_array};

/// Multiplies `[C, T, K, D]` in place by a norm's Jacobian at `[C, B, N, D]`, or by its transpose.
fn through_norm(
    norm: &Norm,
    at: &Tensor,
    vectors: &Tensor,
    transposed: bool,
    backward: Backward,
) -> Result<()> {
    let (mut vectors, at) =
        (vectors.f_view([-1, vectors.size4()?.2, vectors.size4()?.3])?, at.f_flatten(0, 2)?);
    let centred = norm.centred(&at)?;
    let scale = norm.variance(&centred)?.f_rsqrt()?;
    // A norm ignores a change along its own input, unless its scale is held; LayerNorm ignores one of the mean.
    let mut ignored =
        vec![if backward == Backward::Gradient { centred.f_mul(&scale)? } else { centred.f_zeros_like()? }];
    ignored.extend(norm.is_centred.then(|| centred.f_ones_like()).transpose()?);
    let (ignored, gain) = (Tensor::f_stack(&ignored, 1)?, scale.f_mul(&norm.gain()?)?.f_unsqueeze(1)?);
    if transposed {
        drop(vectors.f_mul_(&gain)?);
    }
    let along = vectors.f_bmm(&ignored.f_transpose(1, 2)?)?.f_div_scalar(-centred.size2()?.1)?;
    drop(vectors.f_baddbmm_(&along, &ignored)?);
    if !transposed {
        drop(vectors.f_mul_(&gain)?);
    }
    Ok(())
}

/// Whether a block's output must be computed from its neurons, since the recorded one has had a norm or a hook.
fn needs_neurons(batch: &Batch<'_>, layer: usize) -> bool {
    batch.corrupted.acts_on_output(2 * layer)
}

/// The clean run minus the corrupted run, at the sites that [`differences`] reads. This is a sixth of the chunk.
fn site_differences(batch: &Batch<'_>, chunk: &Chunk<'_>) -> Result<BTreeMap<Site, Tensor>> {
    let mut sites = vec![Site::Embedding];
    for layer in 1..=batch.model.layers() {
        sites.extend([Part::HeadOutputs, Part::FeedForwardOutput].map(|part| Site::Layer(layer, part)));
        if needs_neurons(batch, layer) || !batch.graph.neurons_in(2 * layer).is_empty() {
            sites.push(Site::Detail(layer, Detail::Neurons));
        }
    }
    sites.into_iter().map(|site| Ok((site, batch.difference(chunk, site)?))).collect()
}

/// `[1, T, S, D]`: each sender's clean output minus its corrupted one.
fn differences(batch: &Batch<'_>, at: &BTreeMap<Site, Tensor>) -> Result<Tensor> {
    let (model, graph, embedded) = (batch.model, batch.graph, &at[&Site::Embedding]);
    let senders = nodes_before(&graph.nodes(), (graph.last_stage(), Tier::Own)) as i64;
    let (_, inputs, positions, width) = embedded.size4()?;
    let all = Tensor::f_empty([1, inputs, positions, senders, width], (Kind::Float, model.device()))?;
    let mut filled = 0;
    let mut push = |some: Tensor| {
        let count = some.size()[3];
        filled += count;
        Result::Ok(all.f_narrow(3, filled - count, count)?.f_copy_(&some)?)
    };
    let of_dictionaries = |stage: usize| {
        let indices = [Tier::Output, Tier::Stream].map(|tier| graph.dictionary_index((stage, tier)));
        indices.into_iter().flatten().map(|index| features::differences(batch, index))
    };
    push(embedded.f_unsqueeze(3)?)?;
    of_dictionaries(0).try_for_each(|some| push(some?))?;
    for layer in 1..=model.layers() {
        let (outputs, hidden) =
            (&at[&Site::Layer(layer, Part::HeadOutputs)], Site::Detail(layer, Detail::Neurons));
        let matrices = model.block(layer).attention.output_by_head(outputs)?;
        push(Tensor::f_einsum("cbhne,hed->cbnhd", &[outputs, &matrices], None::<i64>)?)?;
        of_dictionaries(2 * layer - 1).try_for_each(|some| push(some?))?;
        let block = match needs_neurons(batch, layer) {
            true => {
                let down = &model.block(layer).feed_forward.down;
                Linear { bias: None, packed: None, ..down.clone() }.apply(&at[&hidden])?
            }
            false => at[&Site::Layer(layer, Part::FeedForwardOutput)].shallow_clone(),
        };
        match graph.neurons_in(2 * layer) {
            [] => push(block.f_unsqueeze(3)?)?,
            neurons => {
                let split = Split::new(model, neurons)?;
                push(split.rest(&block, &at[&hidden])?.f_unsqueeze(3)?)?;
                push(split.each(&at[&hidden])?)?;
            }
        }
        of_dictionaries(2 * layer).try_for_each(|some| push(some?))?;
    }
    assert_eq!(filled, senders);
    Ok(all.f_flatten(1, 2)?)
}

/// From the gradient at each head's queries, keys or values, `[P, C, B, H, N, E]`, to the gradient at what that head
/// alone reads, `[C, B, N, P, H, D]`. All heads read `input`, `[C, B, N, D]`.
fn through_projection(
    attention: &Attention,
    part: Part,
    gradient: &Tensor,
    input: &Tensor,
    backward: Backward,
) -> Result<Tensor> {
    let weight = attention.projection_by_head(part)?;
    let pull = |equation, gradient: &Tensor| {
        Tensor::f_einsum(equation, &[&gradient.f_to_kind(weight.kind())?, &weight], None::<i64>)?
            .f_to_kind(Kind::Float)
    };
    let by_head = |gradient: &Tensor| Ok(pull("pcbhne,hed->cbnphd", gradient)?);
    let Some((norm, gain)) = attention.norm_of(part).zip(attention.gain_by_head(part)?) else {
        return by_head(gradient);
    };

    // These norms are RMSNorms.
    let (unnormed, spans_heads) =
        (attention.project_unnormed(part, input)?, attention.norm_spans_heads(part));
    let variance = norm.variance(&unnormed)?;
    let scale = if spans_heads { variance.f_mean_dim(-3, true, None)? } else { variance }.f_rsqrt()?;
    let (normalized, gradient) = (unnormed.f_mul(&scale)?, gradient.f_mul(&gain)?.f_mul(&scale)?);
    if backward == Backward::Relevance {
        return by_head(&gradient);
    }
    // The norm ignores a change along its own input.
    let along = gradient.f_mul(&normalized)?.f_mean_dim(-1, true, None)?;
    if !spans_heads {
        return by_head(&gradient.f_sub(&along.f_mul(&normalized)?)?);
    }
    let shared = pull("cbhne,hed->cbnd", &normalized)?.f_div_scalar(attention.heads)?;
    let ignored = Tensor::f_einsum("pcbhn,cbnd->cbnphd", &[along.f_squeeze_dim(-1)?, shared], None::<i64>)?;
    Ok(by_head(&gradient)?.f_sub(&ignored)?)
}

/// From the gradients at a layer's queries, keys and values to those at each one's own stream, `[C, T, R, D]`.
fn head_gradients(model: &Model, layer: usize, gradients: &[Tensor], live: &Stream<'_>) -> Result<Tensor> {
    let (block, stream, mut ports) = (model.block(layer), &live.after[2 * layer - 2], Vec::new());
    let input = model.attention_input(block, stream, live.backward)?;
    for (part, gradient) in PROJECTED.into_iter().zip(gradients) {
        ports.push(
            through_projection(&block.attention, part, gradient, &input, live.backward)?.f_flatten(3, 4)?,
        );
    }
    let all = Tensor::f_cat(&ports, 3)?.f_flatten(1, 2)?;
    if let Some(norm) = block.attention_norm.as_ref().filter(|_| model.wiring != Wiring::PostNorm) {
        through_norm(norm, stream, &all, true, live.backward)?;
    }
    Ok(all)
}

/// The whole model's pass and its summed objective, on a copy of the batch for each of `shares`. They say how far
/// the embedding lies from the corrupted one towards the clean one.
pub(super) fn pass_between<'a>(
    batch: &'a Batch<'a>,
    shares: &[f32],
    backward: Backward,
) -> Result<(Rewired<'a>, Tensor)> {
    let corrupted = &batch.corrupted.added[0];
    let shares = Tensor::f_from_slice(shares)?.f_to_device(batch.model.device())?.f_view([-1, 1, 1, 1])?;
    let embedded =
        corrupted.f_addcmul(&shares, &batch.embedded.f_sub(corrupted)?)?.f_set_requires_grad(true)?;
    let mut pass = Rewired::new(batch, Edges::Removed, &[], None)?;
    let objective = batch.scorer.score_with(&pass.run(&embedded, backward)?, backward)?.f_sum(None)?;
    Ok((pass, objective))
}

fn nodes_before(nodes: &[Node], step: Step) -> usize {
    nodes.partition_point(|node| node.step() < step)
}

/// For each step that has receivers, `[P, S, R]`: the products, summed over the inputs and over `shares`.
fn products(
    batch: &Batch<'_>,
    at_sites: &BTreeMap<Site, Tensor>,
    shares: &[f32],
    backward: Backward,
) -> Result<BTreeMap<Step, Tensor>> {
    let (model, graph) = (batch.model, batch.graph);
    let (mut pass, objective) = pass_between(batch, shares, backward)?;
    pass.hidden.clear();
    let inputs = Vec::from_iter(pass.inputs.values().flatten());
    let mut gradients = Tensor::f_run_backward(&[objective], &inputs, false, false)?.into_iter();
    let counts = BTreeMap::from_iter(pass.inputs.iter().map(|(&step, inputs)| (step, inputs.len())));
    pass.inputs.clear();

    // The differences are as large as what the backward pass has just freed, so they are made only now.
    let _untracked = tch::no_grad_guard();
    if batch.rows() > cpu_tokens(model, graph) {
        data::allocator::release_freed_memory();
    }
    let mut carried = differences(batch, at_sites)?;
    // The differences as they arrive at the present stage. Norms and hooks on the way change them, at each share
    // in its own way.
    let has_norms = (1..graph.last_stage())
        .any(|stage| norm_after(model, stage).or(pass.live.output_norm(stage)).is_some());
    let copies = if has_norms || batch.hooks.act_on_stream { shares.len() as i64 } else { 1 };
    if copies > 1 {
        carried = carried.f_repeat([copies, 1, 1, 1])?;
    }
    let (spans, nodes, mut products) = (batch.spans.f_flatten(1, 3)?, graph.nodes(), BTreeMap::new());
    let written = |step: Step| carried.f_narrow(2, 0, nodes_before(&nodes, step) as i64);
    let mut multiply = |step @ (stage, tier): Step| -> Result<()> {
        let Some(&count) = counts.get(&step) else { return Ok(()) };
        let own = Vec::from_iter(gradients.by_ref().take(count));
        let gradient = if tier == Tier::Own && graph.is_attention(stage) {
            head_gradients(model, stage.div_ceil(2), &own, &pass.live)?
        } else {
            Tensor::f_stack(&own, 3)?.f_flatten(1, 2)?
        };
        let gradient = if copies == 1 { gradient.f_sum_dim_intlist(0, true, None)? } else { gradient };
        let senders = written(if tier == Tier::Own { (stages_read(model, stage), tier) } else { step })?;
        let by_token = senders.f_matmul(&gradient.f_transpose(2, 3)?)?;
        products.insert(step, Tensor::f_einsum("pt,ctsr->psr", &[&spans, &by_token], None::<i64>)?);
        Ok(())
    };
    let (live, hooks) = (&pass.live, &batch.hooks);
    multiply((0, Tier::Stream))?;
    for stage in 1..graph.last_stage() {
        let [own, output, stream] = [Tier::Own, Tier::Output, Tier::Stream].map(|tier| (stage, tier));
        multiply(own)?;
        let of_stage = written(output)?.f_slice(2, nodes_before(&nodes, own) as i64, None, 1)?;
        if let Some(norm) = live.output_norm(stage) {
            through_norm(norm, &live.added[stage], &of_stage, false, backward)?;
        }
        if let Some(site) = summed_heads(stage).filter(|&site| hooks.want(site)) {
            hooks.carry(site, &live.normed_output(stage, &[])?, &of_stage)?;
        }
        multiply(output)?;
        if let Some(norm) = norm_after(model, stage) {
            through_norm(norm, &live.sum(stage)?, &written(stream)?, false, backward)?;
        }
        if hooks.want(stream_after(stage)) {
            hooks.carry(stream_after(stage), &live.normed(stage, live.sum(stage)?)?, &written(stream)?)?;
        }
        multiply(stream)?;
        if injects_after(model, stage) {
            drop(
                carried
                    .f_narrow(2, 0, 1)?
                    .f_add_(&at_sites[&Site::Embedding].f_flatten(1, 2)?.f_unsqueeze(2)?)?,
            );
        }
    }
    multiply((graph.last_stage(), Tier::Own))?;
    Ok(products)
}

impl<'a> Experiment<'a> {
    /// Each link's score, as a share of the gap between the clean and the corrupted runs. The gradient is the mean of
    /// those at `shares`.
    pub(super) fn edge_scores(
        &self,
        graph: &'a Graph,
        links: &[Link],
        shares: &[f32],
        backward: Backward,
    ) -> Result<Vec<f64>> {
        let (mut totals, mut done) = (BTreeMap::<Step, Array3<f64>>::new(), 0);
        let (tokens, mut ends) = (self.scoring_tokens(graph)?, [Vec::new(), Vec::new()]);
        for chunk in self.chunks(&needed_sites(self.model, graph), tokens / 2) {
            let (_, chunk) = chunk?;
            let batch = Batch::new(self.model, graph, &chunk, self.objective)?;
            let at_sites = site_differences(&batch, &chunk)?;
            done += chunk.pairs.len();
            drop(chunk);
            for shares in shares.chunks((tokens / batch.rows() / graph.span_count().isqrt()).max(1)) {
                for (step, product) in products(&batch, &at_sites, shares, backward)? {
                    let product: Array3<f64> = to_array(&product)?.mapv(f64::from);
                    *totals.entry(step).or_insert_with(|| Array3::zeros(product.raw_dim())) += &product;
                }
            }
            for (all, scores) in ends.iter_mut().zip(&batch.scores) {
                all.extend(Vec::<f64>::try_from(scores.f_flatten(0, 1)?)?);
            }
            (self.progress)(done as f64 / self.pairs.pairs.len() as f64);
        }
        if totals.values().flatten().chain(ends.iter().flatten()).any(|value| !value.is_finite()) {
            return Err(Error::Failed(format!(
                "the model gives NaN or infinity on {}; check its weights, or copy them again",
                self.pairs.source
            )));
        }
        let gap = self.checked_gaps(ends.map(ndarray::Array1::from))?.sum() * shares.len() as f64;
        let nodes = graph.nodes();
        let index = |node: Node| nodes.partition_point(|&other| other < node.without_span());
        let score = |&Link { to, port, from }: &Link| {
            let version = match port {
                Port::Keys => 1 + to.span,
                Port::Values => 1 + graph.span_count() + to.span,
                Port::Queries | Port::Stream => 0,
            };
            let receiver = version * graph.heads + index(to) - nodes_before(&nodes, to.step());
            totals[&to.step()][[from.span, index(from), receiver]] / gap + 0.0
        };
        Ok(links.iter().map(score).collect())
    }
}
