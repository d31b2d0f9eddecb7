//! The forward pass in libtorch, with Hugging Face's arithmetic.
//!
//! Shapes: B inputs, N positions, R read-outs, D width, H heads, E = D / H.

use tch::{Kind, Tensor};

use super::{Activation, Affine, Block, DropoutMask, DropoutSite, Encoder, Hook, Input, Mode, Part, Site};
use crate::{Result, error::require};

/// The score of a key that is hidden.
const HIDDEN: f64 = -1e30;

/// Which positions a `[B, _, D]` tensor holds.
#[derive(Clone, Copy)]
enum Rows {
    All,
    ReadOut,
}

/// One forward pass. Layers count from 0 here, and from 1 in the sites that hooks see.
pub(super) struct Pass<'a> {
    encoder: &'a Encoder,
    input: &'a Input,
    mode: Mode,
    hook: &'a mut dyn Hook,
    /// What is injected before each later layer.
    pub embedded: Option<Tensor>,
}

impl<'a> Pass<'a> {
    pub fn new(encoder: &'a Encoder, input: &'a Input, mode: Mode, hook: &'a mut dyn Hook) -> Self {
        Self { encoder, input, mode, hook, embedded: None }
    }

    pub fn layers(&self) -> usize {
        match self.mode {
            Mode::Train(noise) => noise.layers(&self.encoder.shape.model),
            Mode::Eval => self.encoder.shape.model.layers,
        }
    }

    /// The residual stream before the first layer.
    pub fn start(&mut self) -> Result<Tensor> {
        let embedded = self.visit(Site::Embedding, self.embed()?)?;
        self.embedded = self.encoder.shape.model.injection.then(|| embedded.shallow_clone());
        Ok(embedded)
    }

    /// The residual stream after so many layers.
    pub fn up_to(&mut self, layers: usize) -> Result<Tensor> {
        let embedded = self.start()?;
        (0..layers).try_fold(embedded, |stream, layer| self.layer(layer, &stream))
    }

    /// The logits from the stream after `done` layers. Unless a site up to `hooked` is in its way, the last
    /// layer finishes only the positions that are read out.
    pub fn complete(&mut self, done: usize, stream: Tensor, hooked: Site) -> Result<Tensor> {
        let layers = self.layers();
        let prune = done < layers && hooked < Site::Layer(layers, Part::AttentionOutput);
        let stream = (done..layers - usize::from(prune))
            .try_fold(stream, |stream, layer| self.layer(layer, &stream))?;
        if !prune {
            return self.classify(&self.read_out(&stream)?);
        }
        let stream = self.enter(layers - 1, &stream)?;
        let (rows, mixed) = (self.read_out(&stream)?, self.attend(layers - 1, &stream)?);
        let rows = self.finish(layers - 1, &rows, &self.read_out(&mixed)?, Rows::ReadOut)?;
        self.classify(&rows)
    }

    pub fn embed(&self) -> Result<Tensor> {
        let Encoder { shape, layout, parameters } = self.encoder;
        let (_, positions, _) = self.input.tokens.size3()?;
        shape.check_length(positions as usize)?;
        let slots = Tensor::f_embedding(&parameters[layout.tokens], &self.input.tokens, -1, false, false)?;
        let mut sum = slots.f_sum_dim_intlist(2, false, None)?; // [B, N, table width]
        if let Some(table) = layout.positions {
            sum = sum.f_add(&parameters[table].f_narrow(0, 0, positions)?)?;
        }
        let normal = self.norm(layout.embedding_norm, &sum)?;
        let mut embedded = self.dropout(DropoutSite::Embedding, normal, Rows::All)?;
        if let Some(projection) = layout.projection {
            embedded = self.linear(projection, &embedded)?;
        }
        Ok(embedded)
    }

    fn layer(&mut self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        let stream = self.enter(layer, stream)?;
        let mixed = self.attend(layer, &stream)?;
        self.finish(layer, &stream, &mixed, Rows::All)
    }

    /// A layer's input: the stream, with any injection and noise.
    pub fn enter(&self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        let injected = self.embedded.as_ref().filter(|_| layer > 0);
        let noise = self.mask(DropoutSite::Stream(layer)).map(|mask| mask.offsets(stream)).transpose()?;
        Ok(injected
            .into_iter()
            .chain(&noise)
            .try_fold(stream.shallow_clone(), |sum, term| sum.f_add(term))?)
    }

    /// The part of a layer that moves information between positions: `[B, N, D]` to `[B, N, D]`.
    pub fn attend(&mut self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        let (model, block) = (&self.encoder.shape.model, self.block(layer));
        let (inputs, positions, width) = stream.size3()?;
        let site = |part| Site::Layer(layer + 1, part);
        let stream = &self.norm_if(model.pre_norm, block.attention_norm, stream)?;
        let mut per_head = |map: Affine, part: Part| {
            let split = self.linear(map, stream)?.f_view([inputs, positions, model.heads as i64, -1])?;
            self.visit(site(part), split.f_transpose(1, 2)?) // [B, H, N, E]
        };
        let queries = per_head(block.query, Part::Queries)?;
        let keys = per_head(block.key, Part::Keys)?;
        let values = per_head(block.value, Part::Values)?;

        let scale = (model.head_width() as f64).powf(-0.5);
        let scores = queries.f_matmul(&keys.f_transpose(2, 3)?)?.f_mul_scalar(scale)?; // [B, H, N, N]
        let noise = self.mask(DropoutSite::Scores(layer)).map(|mask| mask.offsets(&scores)).transpose()?;
        let scores = noise.iter().try_fold(scores, |scores, noise| scores.f_add(noise))?;
        let scores = self.visit(site(Part::Scores), self.hide(scores)?)?;
        // Again, so that a hook which replaces scores cannot uncover a hidden key.
        let scores = self.hide(scores)?;
        let pattern = self.visit(site(Part::Pattern), scores.f_softmax(-1, None)?)?;
        let pattern = self.dropout(DropoutSite::Pattern(layer), pattern, Rows::All)?;
        let heads = self.visit(site(Part::HeadOutputs), pattern.f_matmul(&values)?)?;
        Ok(heads.f_transpose(1, 2)?.f_reshape([inputs, positions, width])?)
    }

    /// Masks padding and, in a causal model, later keys.
    fn hide(&self, mut scores: Tensor) -> Result<Tensor> {
        let (inputs, _, _, positions) = scores.size4()?;
        if let Some(mask) = &self.input.mask {
            scores = scores.f_masked_fill(&mask.f_eq(0)?.f_view([inputs, 1, 1, positions])?, HIDDEN)?;
        }
        if self.encoder.shape.model.causal {
            let later = Tensor::f_ones([positions, positions], (Kind::Bool, scores.device()))?.f_triu(1)?;
            scores = scores.f_masked_fill(&later, HIDDEN)?;
        }
        Ok(scores)
    }

    /// The rest of a layer, which treats each position alone.
    fn finish(&mut self, layer: usize, stream: &Tensor, mixed: &Tensor, rows: Rows) -> Result<Tensor> {
        let (block, pre_norm) = (self.block(layer), self.encoder.shape.model.pre_norm);
        let site = |part| Site::Layer(layer + 1, part);
        let added = self.visit(site(Part::AttentionOutput), self.linear(block.output, mixed)?)?;
        let added = self.dropout(DropoutSite::AttentionOutput(layer), added, rows)?;
        let stream = self.norm_if(!pre_norm, block.attention_norm, &stream.f_add(&added)?)?;

        let approximation = match self.encoder.shape.model.activation {
            Activation::Gelu => "none",
            Activation::GeluNew => "tanh",
        };
        let hidden = self
            .linear(block.up, &self.norm_if(pre_norm, block.output_norm, &stream)?)?
            .f_gelu(approximation)?;
        let added = self.visit(site(Part::FeedForwardOutput), self.linear(block.down, &hidden)?)?;
        let added = self.dropout(DropoutSite::FeedForwardOutput(layer), added, rows)?;
        self.visit(site(Part::Residual), self.norm_if(!pre_norm, block.output_norm, &stream.f_add(&added)?)?)
    }

    /// `[B, N, D]` to `[B, R, D]`.
    pub fn read_out(&self, stream: &Tensor) -> Result<Tensor> {
        let Some(readout) = &self.input.readout else {
            return Ok(stream.shallow_clone());
        };
        let index = readout.f_unsqueeze(2)?.f_expand([-1, -1, stream.size3()?.2], false)?;
        Ok(stream.f_gather(1, &index, false)?)
    }

    pub fn classify(&self, rows: &Tensor) -> Result<Tensor> {
        let normal = self.encoder.layout.final_norm.map(|norm| self.norm(norm, rows)).transpose()?;
        let rows = self.dropout(
            DropoutSite::Classifier,
            normal.unwrap_or_else(|| rows.shallow_clone()),
            Rows::ReadOut,
        )?;
        Ok(self.linear(self.encoder.layout.head, &rows)?.f_to_kind(Kind::Float)?)
    }

    fn block(&self, layer: usize) -> &'a Block {
        &self.encoder.layout.blocks[self.encoder.shape.model.block_of(layer)]
    }

    fn linear(&self, map: Affine, x: &Tensor) -> Result<Tensor> {
        let parameters = &self.encoder.parameters;
        Ok(x.f_linear(&parameters[map.weight], Some(&parameters[map.bias]))?)
    }

    fn norm(&self, norm: Affine, x: &Tensor) -> Result<Tensor> {
        let (gain, bias) = (&self.encoder.parameters[norm.weight], &self.encoder.parameters[norm.bias]);
        Ok(x.f_layer_norm(gain.size(), Some(gain), Some(bias), self.encoder.shape.model.norm_eps, false)?)
    }

    fn norm_if(&self, wanted: bool, norm: Affine, x: &Tensor) -> Result<Tensor> {
        if wanted { self.norm(norm, x) } else { Ok(x.shallow_clone()) }
    }

    fn mask(&self, site: DropoutSite) -> Option<DropoutMask> {
        let Mode::Train(noise) = self.mode else { return None };
        noise.mask(&self.encoder.shape.model, site)
    }

    fn dropout(&self, site: DropoutSite, x: Tensor, rows: Rows) -> Result<Tensor> {
        let Some(mask) = self.mask(site) else { return Ok(x) };
        let factors = match rows {
            Rows::All => mask.factors(&x.size(), &x)?,
            Rows::ReadOut => {
                let (inputs, positions, _) = self.input.tokens.size3()?;
                self.read_out(&mask.factors(&[inputs, positions, x.size3()?.2], &x)?)?
            }
        };
        Ok(x.f_mul(&factors)?)
    }

    pub fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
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
