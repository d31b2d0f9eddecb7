//! The forward pass of every family in libtorch, with Hugging Face's arithmetic.
//!
//! Shapes: B inputs, N positions, R read-outs, D width, H heads, E head width. Layers count from 1.

use tch::Tensor;

use super::{
    Detail, DropoutMask, DropoutSite, Hook, Input, Model, ModelConfig, Noise, Part, Reuse, Site, Wiring,
    parts::{Backward, Norm, Rotation},
};
use data::{Result, error::require};

/// The score of a key that is hidden. Pythia's real scores go below -100,000.
pub const HIDDEN: f64 = -1e30;

/// One forward pass.
pub struct Pass<'a> {
    model: &'a Model,
    input: &'a Input,
    hook: &'a mut dyn Hook,
    /// A training step's randomness, and the rates that go with it.
    pub noise: Option<(Noise, &'a ModelConfig)>,
    pub backward: Backward,
    /// What runs in place of each layer's own block.
    pub(super) other_block: Option<&'a super::Block>,
    reuse: Option<Reuse<'a>>,
    /// `[B or 1, 1, N or 1, N]`: the keys that each query cannot see.
    hidden: Option<Tensor>,
    readout: Option<Tensor>,
    rotation: Option<Rotation>,
    /// That of the positions which `reuse` leaves out.
    earlier_rotation: Option<Rotation>,
    /// What is injected before each later layer.
    pub embedded: Option<Tensor>,
    /// Whether the stream has been narrowed to the read-out positions.
    only_readouts: bool,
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
            hidden: input.hidden_keys(model.causal)?,
            readout: input.readout.as_ref().map(Tensor::shallow_clone),
            rotation: model.rotation(input)?,
            earlier_rotation: None,
            embedded: None,
            only_readouts: false,
        })
    }

    /// The final states at the read-out positions, `[B, R, D]`.
    pub fn run(&mut self) -> Result<Tensor> {
        let embedded = self.start()?;
        self.complete(0, embedded)
    }

    /// The same for copies of an earlier pass, each of which the hook patches in its own way.
    pub fn rerun(&mut self, reuse: Reuse<'a>) -> Result<Tensor> {
        let (inputs, positions, _) = self.input.tokens.size3()?;
        let whole =
            self.hidden.as_ref().map(|hidden| hidden.f_expand([inputs, 1, positions, positions], false));
        self.hidden = whole.transpose()?.map(|hidden| reuse.crop(&hidden, 2)).transpose()?;
        self.readout =
            self.readout.as_ref().map(|at| reuse.repeat(&at.f_sub_scalar(reuse.first)?)).transpose()?;
        if let Some(rotation) = self.rotation.take() {
            self.earlier_rotation = Some(rotation.map(|table| Ok(table.f_narrow(2, 0, reuse.first)?))?);
            self.rotation = Some(rotation.map(|table| reuse.crop(table, 2))?);
        }
        self.reuse = Some(reuse);
        let (done, recorded) =
            (reuse.patched.layers_before(), |site| reuse.crop(&reuse.recorded.get(site)?, 1));
        let stream = self.visit(Site::stream(done), recorded(Site::stream(done))?)?;
        if self.model.injection {
            self.embedded = Some(if done == 0 { stream.shallow_clone() } else { recorded(Site::Embedding)? });
        }
        self.complete(done, stream)
    }

    /// Stops as soon as the hook has seen a site.
    pub fn run_through(&mut self, last: Site) -> Result<()> {
        let layer = last.layer();
        if matches!(last, Site::Detail(_, Detail::FinalNorm)) {
            self.run().map(drop)
        } else if layer > 0 && last <= Site::Layer(layer, Part::HeadOutputs) {
            let stream = self.up_to(layer - 1)?;
            self.attend(layer, &self.enter(layer, &stream)?).map(drop)
        } else {
            self.up_to(layer).map(drop)
        }
    }

    pub fn layers(&self) -> usize {
        self.noise.map_or(self.model.layers(), |(noise, config)| noise.layers(config))
    }

    /// The residual stream before the first layer.
    pub fn start(&mut self) -> Result<Tensor> {
        let embedded = self.visit(Site::Embedding, self.embed()?)?;
        self.embedded = self.model.injection.then(|| embedded.shallow_clone());
        Ok(embedded)
    }

    /// The residual stream after so many layers.
    pub fn up_to(&mut self, layers: usize) -> Result<Tensor> {
        let embedded = self.start()?;
        (1..=layers).try_fold(embedded, |stream, layer| self.layer(layer, &stream))
    }

    /// The final states from the stream after `done` layers. If the hook reads nothing after the last layer's
    /// heads, the rest of that layer is computed only at the read-out positions.
    pub fn complete(&mut self, done: usize, mut stream: Tensor) -> Result<Tensor> {
        let layers = self.layers();
        let is_read = |site: Site| site > Site::Layer(layers, Part::HeadOutputs) && self.hook.wants(site);
        let can_narrow = !Site::within_layer(layers).any(is_read);
        for layer in done + 1..=layers {
            self.only_readouts = layer == layers && can_narrow;
            stream = self.layer(layer, &stream)?;
        }
        self.finish(&stream)
    }

    /// The final states from the last layer's output.
    pub fn finish(&mut self, stream: &Tensor) -> Result<Tensor> {
        let mut states = if self.only_readouts { stream.shallow_clone() } else { self.read_out(stream)? };
        self.only_readouts = true;
        if let Some(norm) = &self.model.final_norm {
            states = self.visit(Site::Detail(self.layers(), Detail::FinalNorm), self.norm(norm, &states)?)?;
        }
        self.dropout(DropoutSite::Classifier, states)
    }

    pub fn embed(&self) -> Result<Tensor> {
        let (tables, input) = (&self.model.embedding, self.input);
        let look_up = |table, ids| Tensor::f_embedding(table, ids, -1, false, false);
        let mut sum = look_up(&tables.tokens, &input.tokens)?.f_sum_dim_intlist(2, false, None)?;
        if let Some(table) = &tables.types {
            sum =
                sum.f_add(&input.types.as_ref().map_or_else(|| table.f_get(0), |ids| look_up(table, ids))?)?;
        }
        if let Some(table) = &tables.positions {
            let in_order = || table.f_narrow(0, 0, input.tokens.size3()?.1);
            sum = sum.f_add(&input.positions.as_ref().map_or_else(in_order, |ids| look_up(table, ids))?)?;
        }
        let normal = tables.norm.iter().try_fold(sum, |sum, norm| self.norm(norm, &sum))?;
        let embedded = self.dropout(DropoutSite::Embedding, normal)?;
        tables.projection.iter().try_fold(embedded, |embedded, map| map.apply(&embedded)) // [B, N, D]
    }

    /// A layer's input: the stream, with any injection and noise.
    fn enter(&self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        let injected = self.embedded.as_ref().filter(|_| layer > 1);
        let noise = self.mask(DropoutSite::Stream(layer - 1)).map(|mask| mask.offsets(stream)).transpose()?;
        Ok(injected
            .into_iter()
            .chain(&noise)
            .try_fold(stream.shallow_clone(), |sum, term| sum.f_add(term))?)
    }

    pub(super) fn layer(&mut self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        data::interrupt::check()?;
        let (block, wiring, entered) = (self.block(layer), self.model.wiring, self.enter(layer, stream)?);
        let after = |pass: &Self, norm, sum: Tensor| match wiring {
            Wiring::PostNorm => pass.norm(norm, &sum),
            _ => Ok(sum),
        };
        let stream = self.narrowed(&entered)?;

        let added = self.at(Site::Layer(layer, Part::AttentionOutput), |pass| {
            let heads = pass.attend(layer, &entered)?;
            pass.combine(layer, &heads)
        })?;
        let added = self.dropout(DropoutSite::AttentionOutput(layer - 1), added)?;
        let middle = after(self, &block.attention_norm, stream.f_add(&added)?)?;
        let middle = self.visit(Site::Detail(layer, Detail::ResidualMid), middle)?;

        let added = self.at(Site::Layer(layer, Part::FeedForwardOutput), |pass| {
            let source = if wiring == Wiring::Parallel { &stream } else { &middle };
            let activate = |pass: &mut Self| pass.model.activate(block, source, pass.backward);
            block.down.apply(&pass.at(Site::Detail(layer, Detail::Neurons), activate)?)
        })?;
        let added = self.dropout(DropoutSite::FeedForwardOutput(layer - 1), added)?;
        let output = after(self, &block.feed_forward_norm, middle.f_add(&added)?)?;
        self.visit(Site::Layer(layer, Part::Residual), output)
    }

    /// The part of a layer that moves information between positions: `[B, N, D]` to `[B, H, N, E]`.
    fn attend(&mut self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        let (model, block, site) = (self.model, self.block(layer), |part| Site::Layer(layer, part));
        self.at(site(Part::HeadOutputs), |pass| {
            let normed = model.attention_input(block, stream, pass.backward)?;
            let mut per_head = |part, map| pass.at(site(part), |_| model.split_heads(map, &normed));
            let queries = per_head(Part::Queries, &block.query)?;
            let keys = per_head(Part::Keys, &block.key)?;
            let values = per_head(Part::Values, &block.value)?;

            let scores = pass.scores(layer, queries, keys)?; // [B, H, N, N]
            let noise =
                pass.mask(DropoutSite::Scores(layer - 1)).map(|mask| mask.offsets(&scores)).transpose()?;
            let mut scores =
                pass.hide(noise.iter().try_fold(scores, |scores, noise| scores.f_add(noise))?)?;
            if pass.hook.wants(site(Part::Scores)) {
                // Hidden again, so that a hook which replaces scores cannot uncover a key.
                scores = pass.visit(site(Part::Scores), scores).and_then(|scores| pass.hide(scores))?;
            }
            let pattern = pass.visit(site(Part::Pattern), scores.f_softmax(-1, None)?)?;
            pass.mix(layer, &pass.dropout(DropoutSite::Pattern(layer - 1), pattern)?, &values)
        })
    }

    fn scores(&self, layer: usize, queries: Tensor, keys: Tensor) -> Result<Tensor> {
        let turn =
            |rotation: &Option<Rotation>, x| rotation.iter().try_fold(x, |x, rotation| rotation.apply(&x));
        let queries = turn(&self.rotation, queries)?;
        let mut scores = queries.f_matmul(&turn(&self.rotation, keys)?.f_transpose(2, 3)?)?;
        if let Some(reuse) = self.reuse.filter(|reuse| reuse.first > 0) {
            let earlier =
                turn(&self.earlier_rotation, reuse.earlier_positions(Site::Layer(layer, Part::Keys))?)?;
            scores = Tensor::f_cat(&[times_shared(&queries, &earlier.f_transpose(2, 3)?)?, scores], 3)?;
        }
        Ok(scores.f_mul_scalar((queries.size4()?.3 as f64).powf(-0.5))?)
    }

    fn mix(&self, layer: usize, pattern: &Tensor, values: &Tensor) -> Result<Tensor> {
        let Some(reuse) = self.reuse.filter(|reuse| reuse.first > 0) else {
            return Ok(pattern.f_matmul(values)?);
        };
        let earlier = reuse.earlier_positions(Site::Layer(layer, Part::Values))?;
        let own = pattern.f_slice(3, reuse.first, None, 1)?.f_matmul(values)?;
        Ok(own.f_add(&times_shared(&pattern.f_narrow(3, 0, reuse.first)?, &earlier)?)?)
    }

    fn hide(&self, scores: Tensor) -> Result<Tensor> {
        Ok(self.hidden.iter().try_fold(scores, |scores, hidden| scores.f_masked_fill(hidden, HIDDEN))?)
    }

    /// The heads' outputs, `[B, H, N, E]`, projected and summed.
    fn combine(&mut self, layer: usize, heads: &Tensor) -> Result<Tensor> {
        let (map, site) = (&self.block(layer).output, Site::Detail(layer, Detail::HeadResults));
        let (inputs, count, positions, width) = heads.size4()?;
        if !self.hook.wants(site) {
            return map.apply(&self.narrowed(&heads.f_transpose(1, 2)?.f_reshape([inputs, positions, -1])?)?);
        }
        let each = map.weight.f_to_kind(heads.kind())?.f_tr()?.f_reshape([count, width, -1])?; // [H, E, D]
        let results =
            self.at(site, |_| Ok(Tensor::f_einsum("bhne,hed->bhnd", &[heads, &each], None::<i64>)?))?;
        Ok(map
            .bias
            .iter()
            .try_fold(results.f_sum_dim_intlist(1, false, None)?, |sum, bias| sum.f_add(bias))?)
    }

    /// `[B, N, D]` to `[B, R, D]`.
    pub fn read_out(&self, stream: &Tensor) -> Result<Tensor> {
        self.readout.as_ref().map_or_else(|| Ok(stream.shallow_clone()), |readout| gather(stream, readout))
    }

    fn narrowed(&self, stream: &Tensor) -> Result<Tensor> {
        if self.only_readouts { self.read_out(stream) } else { Ok(stream.shallow_clone()) }
    }

    fn block(&self, layer: usize) -> &'a super::Block {
        // Training may run a shared block more often than the model's own depth.
        let index = self
            .noise
            .map_or_else(|| self.model.block_of[layer - 1], |(_, config)| config.block_of(layer - 1));
        self.other_block.unwrap_or(&self.model.blocks[index])
    }

    fn norm(&self, norm: &Norm, x: &Tensor) -> Result<Tensor> {
        norm.apply(x, self.backward)
    }

    fn mask(&self, site: DropoutSite) -> Option<DropoutMask> {
        self.noise.and_then(|(noise, config)| noise.mask(config, site))
    }

    fn dropout(&self, site: DropoutSite, x: Tensor) -> Result<Tensor> {
        let Some(mask) = self.mask(site) else { return Ok(x) };
        let factors = match x.size()[..] {
            [inputs, _, width] => {
                self.narrowed(&mask.factors(&[inputs, self.input.tokens.size3()?.1, width], &x)?)?
            }
            _ => mask.factors(&x.size(), &x)?,
        };
        Ok(x.f_mul(&factors)?)
    }

    /// A site's tensor once the hook has seen it. It is computed only if an earlier pass cannot supply it.
    fn at(&mut self, site: Site, compute: impl FnOnce(&mut Self) -> Result<Tensor>) -> Result<Tensor> {
        let earlier = self.reuse.map(|reuse| reuse.unchanged(site, self.model.wiring)).transpose()?.flatten();
        let tensor = match earlier {
            Some(earlier) if site.has_heads() => earlier,
            Some(earlier) => self.narrowed(&earlier)?,
            None => compute(self)?,
        };
        self.visit(site, tensor)
    }

    pub fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        if !self.hook.wants(site) {
            return Ok(tensor);
        }
        let expected = tensor.size();
        let returned = self.hook.visit(site, tensor)?;
        // Broadcasting would let most wrong shapes through, with a wrong answer.
        require!(
            returned.size() == expected,
            "the hook at {site} returned shape {:?}, but the site has shape {expected:?}",
            returned.size()
        );
        Ok(returned)
    }
}

/// The rows of `[B, N, D]` that `[B, R]` names.
pub fn gather(stream: &Tensor, positions: &Tensor) -> Result<Tensor> {
    let index = positions.f_unsqueeze(2)?.f_expand([-1, -1, stream.size3()?.2], false)?;
    Ok(stream.f_gather(1, &index, false)?)
}

/// `[copies × B, H, N, K]` times `[B, H, K, M]`, without copying the second for each copy.
fn times_shared(copies: &Tensor, shared: &Tensor) -> Result<Tensor> {
    let each = copies.f_unflatten(0, [-1, shared.size4()?.0])?;
    Ok(Tensor::f_einsum("cbhnk,bhkm->cbhnm", &[&each, shared], None::<i64>)?.f_flatten(0, 1)?)
}
