//! The forward pass of every family in libtorch, with Hugging Face's arithmetic.
//!
//! Shapes: B inputs, N positions, R read-outs, D width, H heads, E head width. Layers count from 1.

mod attend;
mod packed;
mod visit;

use tch::Tensor;

use super::{
    AttentionMask, Backward, Block, Detail, Dropout, DropoutMask, DropoutSite, Hook, Input, KeyValueCache,
    Model, Noise, Norm, Part, Reuse, Rotations, Site, Wiring,
};
use data::Result;
pub use packed::Packed;

pub struct Pass<'a> {
    model: &'a Model,
    input: &'a Input,
    hook: &'a mut dyn Hook,
    /// A training step's randomness, and the rates that go with it.
    pub noise: Option<(Noise, Dropout)>,
    pub backward: Backward,
    /// A block that runs in place of each layer's own.
    pub(super) other_block: Option<&'a Block>,
    reuse: Option<Reuse<'a>>,
    packed: Option<&'a Packed>,
    cache: Option<&'a mut KeyValueCache>,
    attention_mask: AttentionMask,
    readout: Option<Tensor>,
    rotations: Rotations,
    /// Rotary tables for the cached prefix.
    prefix_rotations: Rotations,
    /// The embedding, if the model adds it again before each later layer.
    embedded: Option<Tensor>,
    /// Whether the stream has been narrowed to the read-out positions.
    only_readouts: bool,
    /// The site after which the pass ends, until it gets there.
    last: Option<Site>,
}

impl<'a> Pass<'a> {
    pub fn new(model: &'a Model, input: &'a Input, hook: &'a mut dyn Hook) -> Result<Self> {
        Ok(Self {
            model,
            input,
            hook,
            noise: None,
            backward: Backward::Gradient,
            other_block: None,
            reuse: None,
            packed: None,
            cache: None,
            attention_mask: AttentionMask::new(model, input)?,
            readout: input.readout.as_ref().map(Tensor::shallow_clone),
            rotations: Rotations::new(model, input)?,
            prefix_rotations: Rotations::default(),
            embedded: None,
            only_readouts: false,
            last: None,
        })
    }

    /// The final states at the read-out positions, `[B, R, D]`.
    pub fn run(&mut self) -> Result<Tensor> {
        let embedded = self.start()?;
        self.complete(0, embedded)
    }

    /// The final states of an input that follows the columns of a cache, to which its keys and values are added.
    pub(super) fn run_after(&mut self, cache: &'a mut KeyValueCache) -> Result<Tensor> {
        self.attention_mask = cache.admit(self.model, self.input)?;
        self.cache = Some(cache);
        self.run()
    }

    /// The final states of copies of an earlier pass, each of which the hook patches in its own way.
    pub fn rerun(&mut self, reuse: Reuse<'a>) -> Result<Tensor> {
        let (inputs, positions, _) = self.input.tokens.size3()?;
        let crop = |mask: &Tensor| reuse.crop(&mask.f_expand([inputs, 1, positions, positions], false)?, 2);
        self.attention_mask = self.attention_mask.map(crop)?;
        self.readout =
            self.readout.as_ref().map(|at| reuse.repeat(&at.f_sub_scalar(reuse.first)?)).transpose()?;
        self.prefix_rotations = self.rotations.map(|table| Ok(table.f_narrow(2, 0, reuse.first)?))?;
        self.rotations = self.rotations.map(|table| reuse.crop(table, 2))?;
        self.reuse = Some(reuse);
        let (done, recorded) =
            (reuse.patched.layers_before(), |site| reuse.crop(&reuse.recorded.get(site)?, 1));
        let stream = self.show(Site::stream(done), recorded(Site::stream(done))?)?;
        if self.model.injection {
            self.embedded = Some(if done == 0 { stream.shallow_clone() } else { recorded(Site::Embedding)? });
        }
        self.complete(done, stream)
    }

    /// The final states from the residual stream after `done` layers, which is the first site that the hook sees.
    pub fn run_from(&mut self, done: usize, stream: &Tensor) -> Result<Tensor> {
        let stream = self.show(Site::stream(done), stream.shallow_clone())?;
        if self.model.injection {
            let mut intervention = self.model.intervening(self.input);
            self.embedded = Some(if done == 0 {
                stream.shallow_clone()
            } else {
                intervention.visit(Site::Embedding, self.embed()?)?
            });
        }
        self.complete(done, stream)
    }

    pub fn layers(&self) -> usize {
        self.noise.and_then(|(noise, _)| noise.layers).unwrap_or(self.model.layers())
    }

    /// The residual stream before the first layer.
    pub fn start(&mut self) -> Result<Tensor> {
        let embedded = self.embed()?;
        let embedded = self.visit(Site::Embedding, embedded)?;
        self.embedded = self.model.injection.then(|| embedded.shallow_clone());
        Ok(embedded)
    }

    /// The residual stream after the given number of layers.
    pub fn up_to(&mut self, layers: usize) -> Result<Tensor> {
        let embedded = self.start()?;
        (1..=layers).try_fold(embedded, |stream, layer| self.layer(layer, &stream))
    }

    /// The final states from the stream after `done` layers. If the hook reads nothing after the last layer's
    /// heads, the rest of that layer is computed only at the read-out positions.
    pub fn complete(&mut self, done: usize, mut stream: Tensor) -> Result<Tensor> {
        let layers = self.layers();
        let is_read = |site: Site| site > Site::Layer(layers, Part::HeadOutputs) && self.wants(site);
        let can_narrow = !self.model.reads_mean() && !Site::within_layer(layers).any(is_read);
        for layer in done + 1..=layers {
            self.only_readouts = layer == layers && can_narrow;
            stream = self.layer(layer, &stream)?;
        }
        self.finish(&stream)
    }

    /// The final states from the last layer's output.
    pub fn finish(&mut self, stream: &Tensor) -> Result<Tensor> {
        let (model, input, layers) = (self.model, self.input, self.layers());
        let is_narrowed = std::mem::replace(&mut self.only_readouts, true);
        let readout = self.readout.as_ref().filter(|_| !is_narrowed).map(Tensor::shallow_clone);
        let packed = self.packed.filter(|_| model.reads_mean());
        let normalise = |states: &Tensor| {
            let Some(norm) = &model.final_norm else { return Ok(states.shallow_clone()) };
            let states =
                self.norm(Some(norm), layers, [Detail::FinalScale, Detail::FinalNormalized], states)?;
            self.visit(Site::Detail(layers, Detail::FinalNorm), states)
        };
        let states = match packed {
            Some(packed) => packed.mean_states(model, stream, normalise)?,
            None => model.final_states(stream, [readout.as_ref(), input.mask.as_ref()], normalise)?,
        };
        self.dropout(DropoutSite::Classifier, states)
    }

    fn embed(&mut self) -> Result<Tensor> {
        let (tables, input) = (&self.model.embedding, self.input);
        let look_up = |table: &Tensor, ids| Tensor::f_embedding(table, ids, -1, false, false);
        let tokens =
            tables.widened(&look_up(&tables.tokens, &input.tokens)?)?.f_sum_dim_intlist(2, false, None)?;
        let tokens = if tables.scale == 1.0 { tokens } else { tokens.f_mul_scalar(tables.scale)? };
        let mut sum = self.visit(Site::Detail(0, Detail::TokenEmbedding), tokens)?;
        if let Some(table) = &tables.types {
            sum =
                sum.f_add(&input.types.as_ref().map_or_else(|| table.f_get(0), |ids| look_up(table, ids))?)?;
        }
        if let Some(table) = &tables.positions {
            let in_order = || table.f_narrow(0, 0, input.tokens.size3()?.1);
            let mut rows = input.positions.as_ref().map_or_else(in_order, |ids| look_up(table, ids))?;
            let site = Site::Detail(0, Detail::PositionEmbedding);
            if self.wants(site) {
                // A copy, since a slice would hand out the table's own memory.
                rows = self.visit(site, sum.f_zeros_like()?.f_add(&rows)?)?;
            }
            sum = sum.f_add(&rows)?;
        }
        let normal = Norm::apply_any(tables.norm.as_ref(), &sum, self.backward)?;
        let embedded = self.dropout(DropoutSite::Embedding, normal)?;
        tables.projection.iter().try_fold(embedded, |embedded, map| map.apply(&embedded)) // [B, N, D]
    }

    /// A layer's input: the stream, with any injection and noise.
    fn layer_input(&self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        let injected = self.embedded.as_ref().filter(|_| layer > 1);
        let noise = self.mask(DropoutSite::Stream(layer - 1)).map(|mask| mask.offsets(stream)).transpose()?;
        Ok(injected
            .into_iter()
            .chain(&noise)
            .try_fold(stream.shallow_clone(), |sum, term| sum.f_add(term))?)
    }

    pub(super) fn layer(&mut self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        data::interrupt::check()?;
        let (block, wiring, entered) =
            (self.block(layer), self.model.wiring, self.layer_input(layer, stream)?);
        if let Some(output) = self.fused_layer(layer, &entered)? {
            return self.visit(Site::Layer(layer, Part::Residual), self.narrowed(&output)?);
        }
        let after = |pass: &mut Self, norm, details, sum: Tensor| match wiring {
            Wiring::PostNorm => pass.norm(norm, layer, details, &sum),
            _ => Ok(sum),
        };
        let stream = self.narrowed(&entered)?;

        let added = self.at(Site::Layer(layer, Part::AttentionOutput), |pass| {
            let heads = pass.attend(layer, &entered)?;
            pass.combine(layer, &heads)
        })?;
        let added = self.dropout(DropoutSite::AttentionOutput(layer - 1), added)?;
        let details = [Detail::ResidualMidScale, Detail::ResidualMidNormalized];
        let middle = after(self, block.attention_norm.as_ref(), details, stream.f_add(&added)?)?;
        let middle = self.visit(Site::Detail(layer, Detail::ResidualMid), middle)?;

        let added = self.at(Site::Layer(layer, Part::FeedForwardOutput), |pass| {
            let source = if wiring == Wiring::Parallel { &stream } else { &middle };
            let neurons = pass.at(Site::Detail(layer, Detail::Neurons), |pass| {
                let details = [Detail::FeedForwardInputScale, Detail::FeedForwardInputNormalized];
                let input = pass.pre_norm(block.feed_forward_norm.as_ref(), layer, details, source)?;
                block.feed_forward.hooked_neurons(&input, pass.backward, layer, pass)
            })?;
            block.feed_forward.write(&neurons, pass.backward)
        })?;
        let added = self.dropout(DropoutSite::FeedForwardOutput(layer - 1), added)?;
        let details = [Detail::ResidualScale, Detail::ResidualNormalized];
        let output = after(self, block.feed_forward_norm.as_ref(), details, middle.f_add(&added)?)?;
        self.visit(Site::Layer(layer, Part::Residual), output)
    }

    /// A layer's output from the cache's kernels, unless there are none or the hook wants a site within the layer.
    fn fused_layer(&mut self, layer: usize, stream: &Tensor) -> Result<Option<Tensor>> {
        let is_wanted = |site| site < Site::stream(layer) && self.wants(site);
        let can_fuse = self.cache.is_some() && !Site::within_layer(layer).any(is_wanted);
        let rotation = self.rotations.of(&self.block(layer).attention);
        let cache = self.cache.as_mut().filter(|_| can_fuse);
        cache.map_or(Ok(None), |cache| cache.run_fused(self.model, layer, stream, rotation))
    }

    fn pre_norm(
        &mut self,
        norm: Option<&Norm>,
        layer: usize,
        details: [Detail; 2],
        stream: &Tensor,
    ) -> Result<Tensor> {
        self.norm(norm.filter(|_| self.model.wiring != Wiring::PostNorm), layer, details, stream)
    }

    /// `[B, N, D]` to `[B, R, D]`.
    pub fn read_out(&self, stream: &Tensor) -> Result<Tensor> {
        self.readout.as_ref().map_or_else(|| Ok(stream.shallow_clone()), |readout| gather(stream, readout))
    }

    fn narrowed(&self, stream: &Tensor) -> Result<Tensor> {
        if self.only_readouts { self.read_out(stream) } else { Ok(stream.shallow_clone()) }
    }

    fn block(&self, layer: usize) -> &'a Block {
        // Training may run a shared block more often than the model's own depth.
        let index = self.model.block_of[layer.min(self.model.layers()) - 1];
        self.other_block.unwrap_or(&self.model.blocks[index])
    }

    fn mask(&self, site: DropoutSite) -> Option<DropoutMask> {
        self.noise.and_then(|(noise, rates)| noise.mask(rates, site))
    }

    fn dropout(&self, site: DropoutSite, x: Tensor) -> Result<Tensor> {
        let Some(mask) = self.mask(site) else { return Ok(x) };
        let factors = match x.size()[..] {
            [_, _, width] if let Some(packed) = self.packed => {
                let [inputs, positions] = packed.shape()?;
                self.narrowed(&packed.pack(&mask.factors(&[inputs, positions, width], &x)?)?)?
            }
            [inputs, _, width] => {
                self.narrowed(&mask.factors(&[inputs, self.input.tokens.size3()?.1, width], &x)?)?
            }
            _ => mask.factors(&x.size(), &x)?,
        };
        Ok(x.f_mul(&factors)?)
    }
}

/// The rows of `[B, N, D]` that `[B, R]` names.
pub fn gather(stream: &Tensor, positions: &Tensor) -> Result<Tensor> {
    let index = positions.f_unsqueeze(2)?.f_expand([-1, -1, stream.size3()?.2], false)?;
    Ok(stream.f_gather(1, &index, false)?)
}
