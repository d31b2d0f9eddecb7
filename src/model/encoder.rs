//! The forward pass in libtorch, with Hugging Face's arithmetic.
//!
//! Shapes: B inputs, N positions, R read-outs, D width, H heads, E = D / H.

use tch::{Device, Kind, Tensor};

use super::{
    Activation, Affine, Block, DropoutSite, Hook, Input, Layout, NoHook, Noise, Part, Recorder, Shape, Site,
    Weights, convert::sizes,
};
use crate::{Result, error::require, task::Batch};

/// Whether dropout is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// No dropout.
    Eval,
    /// Dropout, with this step's masks.
    Train(Noise),
}

/// A post-norm transformer encoder with a linear classifier.
#[derive(Debug)]
pub struct Encoder {
    shape: Shape,
    layout: Layout,
    parameters: Vec<Tensor>,
}

impl Encoder {
    /// Copies weights to a device.
    pub fn new(weights: &Weights, device: Device) -> Result<Self> {
        Self::over(weights.shape(), &Tensor::f_from_slice(weights.values())?.f_to_device(device)?)
    }

    /// An encoder whose parameters share the memory of one flat tensor.
    pub(crate) fn over(shape: &Shape, flat: &Tensor) -> Result<Self> {
        let layout = Layout::new(shape);
        let view = |parameter: &super::Parameter| {
            let values = flat.f_narrow(0, parameter.range.start as i64, parameter.range.len() as i64)?;
            Ok(values.f_view(&sizes(&parameter.shape)[..])?.f_detach()?)
        };
        let parameters = layout.parameters.iter().map(view).collect::<Result<_>>()?;
        Ok(Self { shape: shape.clone(), layout, parameters })
    }

    /// The model's sizes.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Where the weights are.
    pub fn device(&self) -> Device {
        self.parameters[0].device()
    }

    pub(crate) fn parameters(&self) -> &[Tensor] {
        &self.parameters
    }

    /// A batch on this encoder's device, read out at every variable in chain order.
    pub fn input(&self, batch: &Batch) -> Result<Input> {
        Input::of(batch, batch.clauses(), self.device())
    }

    /// The logits, `[input, read-out, class]`. The hook visits every site on the way.
    pub fn forward(&self, input: &Input, mode: Mode, hook: &mut dyn Hook) -> Result<Tensor> {
        let mut pass = Pass { encoder: self, input, mode, hook };
        let stream = pass.up_to(self.shape.model.layers)?;
        pass.classify(&pass.read_out(&stream)?)
    }

    /// The tensors at some sites, without dropout. Nothing past the last of them is computed.
    pub fn trace(&self, input: &Input, sites: &[Site]) -> Result<Vec<Tensor>> {
        sites.iter().try_for_each(|site| site.check(self.shape.model.layers))?;
        let mut recorder = Recorder::new(sites);
        let mut pass = Pass { encoder: self, input, mode: Mode::Eval, hook: &mut recorder };
        match sites.iter().max() {
            Some(&Site::Layer(layer, part)) if part <= Part::Pattern => {
                let stream = pass.up_to(layer - 1)?;
                drop(pass.attend(layer - 1, &stream)?);
            }
            Some(&Site::Layer(layer, _)) => drop(pass.up_to(layer)?),
            _ => drop(pass.up_to(0)?),
        }
        sites.iter().map(|&site| recorder.get(site)).collect()
    }

    /// The logits of [`Encoder::forward`] with no hook.
    pub(crate) fn logits(&self, input: &Input, mode: Mode) -> Result<Tensor> {
        let mut pass = Pass { encoder: self, input, mode, hook: &mut NoHook };
        let embedded = pass.embed()?;
        pass.complete(0, embedded, Site::Embedding)
    }

    /// The logits from the residual stream after `done` layers, which is the first site that the hook
    /// sees. The hook must leave alone every site after `last`.
    pub(crate) fn forward_from(
        &self,
        input: &Input,
        done: usize,
        stream: &Tensor,
        last: Site,
        hook: &mut dyn Hook,
    ) -> Result<Tensor> {
        let mut pass = Pass { encoder: self, input, mode: Mode::Eval, hook };
        let stream = pass.visit(Site::stream(done), stream.shallow_clone())?;
        pass.complete(done, stream, last)
    }
}

/// Which positions a `[B, _, D]` tensor holds.
#[derive(Clone, Copy)]
enum Rows {
    All,
    ReadOut,
}

/// One forward pass. Layers count from 0 here, and from 1 in the sites that hooks see.
struct Pass<'a> {
    encoder: &'a Encoder,
    input: &'a Input,
    mode: Mode,
    hook: &'a mut dyn Hook,
}

impl<'a> Pass<'a> {
    /// The residual stream after so many layers.
    fn up_to(&mut self, layers: usize) -> Result<Tensor> {
        let embedded = self.embed()?;
        (0..layers).try_fold(embedded, |stream, layer| self.layer(layer, &stream))
    }

    /// The logits from the stream after `done` layers. Unless a site up to `hooked` is in its way, the last
    /// layer finishes only the positions that are read out.
    fn complete(&mut self, done: usize, stream: Tensor, hooked: Site) -> Result<Tensor> {
        let layers = self.encoder.shape.model.layers;
        let prune = done < layers && hooked < Site::Layer(layers, Part::AttentionOutput);
        let stream = (done..layers - usize::from(prune))
            .try_fold(stream, |stream, layer| self.layer(layer, &stream))?;
        let mut rows = self.read_out(&stream)?;
        if prune {
            let mixed = self.attend(layers - 1, &stream)?;
            rows = self.finish(layers - 1, &rows, &self.read_out(&mixed)?, Rows::ReadOut)?;
        }
        self.classify(&rows)
    }

    fn embed(&mut self) -> Result<Tensor> {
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
        self.visit(Site::Embedding, embedded)
    }

    fn layer(&mut self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        let mixed = self.attend(layer, stream)?;
        self.finish(layer, stream, &mixed, Rows::All)
    }

    /// The part of a layer that moves information between positions: `[B, N, D]` to `[B, N, D]`.
    fn attend(&mut self, layer: usize, stream: &Tensor) -> Result<Tensor> {
        let (model, block) = (&self.encoder.shape.model, self.block(layer));
        let (inputs, positions, width) = stream.size3()?;
        let site = |part| Site::Layer(layer + 1, part);
        let mut per_head = |map: Affine, part: Part| {
            let split = self.linear(map, stream)?.f_view([inputs, positions, model.heads as i64, -1])?;
            self.visit(site(part), split.f_transpose(1, 2)?) // [B, H, N, E]
        };
        let queries = per_head(block.query, Part::Queries)?;
        let keys = per_head(block.key, Part::Keys)?;
        let values = per_head(block.value, Part::Values)?;

        let scale = (model.head_width() as f64).powf(-0.5);
        let mut scores = queries.f_matmul(&keys.f_transpose(2, 3)?)?.f_mul_scalar(scale)?; // [B, H, N, N]
        if let Some(mask) = &self.input.mask {
            let padding = mask.f_eq(0)?.f_view([inputs, 1, 1, positions])?;
            scores = scores.f_masked_fill(&padding, -1e30)?;
        }
        let scores = self.visit(site(Part::Scores), scores)?;
        let pattern = self.visit(site(Part::Pattern), scores.f_softmax(-1, None)?)?;
        let pattern = self.dropout(DropoutSite::Pattern(layer), pattern, Rows::All)?;
        let heads = self.visit(site(Part::HeadOutputs), pattern.f_matmul(&values)?)?;
        Ok(heads.f_transpose(1, 2)?.f_reshape([inputs, positions, width])?)
    }

    /// The rest of a layer, which treats each position alone.
    fn finish(&mut self, layer: usize, stream: &Tensor, mixed: &Tensor, rows: Rows) -> Result<Tensor> {
        let block = self.block(layer);
        let site = |part| Site::Layer(layer + 1, part);
        let added = self.visit(site(Part::AttentionOutput), self.linear(block.output, mixed)?)?;
        let added = self.dropout(DropoutSite::AttentionOutput(layer), added, rows)?;
        let stream = self.norm(block.attention_norm, &stream.f_add(&added)?)?;

        let approximation = match self.encoder.shape.model.activation {
            Activation::Gelu => "none",
            Activation::GeluNew => "tanh",
        };
        let hidden = self.linear(block.up, &stream)?.f_gelu(approximation)?;
        let added = self.visit(site(Part::FeedForwardOutput), self.linear(block.down, &hidden)?)?;
        let added = self.dropout(DropoutSite::FeedForwardOutput(layer), added, rows)?;
        self.visit(site(Part::Residual), self.norm(block.output_norm, &stream.f_add(&added)?)?)
    }

    /// `[B, N, D]` to `[B, R, D]`.
    fn read_out(&self, stream: &Tensor) -> Result<Tensor> {
        let Some(readout) = &self.input.readout else {
            return Ok(stream.shallow_clone());
        };
        let index = readout.f_unsqueeze(2)?.f_expand([-1, -1, stream.size3()?.2], false)?;
        Ok(stream.f_gather(1, &index, false)?)
    }

    fn classify(&self, rows: &Tensor) -> Result<Tensor> {
        let rows = self.dropout(DropoutSite::Classifier, rows.shallow_clone(), Rows::ReadOut)?;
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

    fn dropout(&self, site: DropoutSite, x: Tensor, rows: Rows) -> Result<Tensor> {
        let Mode::Train(noise) = self.mode else { return Ok(x) };
        let Some(mask) = noise.mask(&self.encoder.shape.model, site) else { return Ok(x) };
        let factors = match rows {
            Rows::All => mask.tensor(&x.size(), &x)?,
            Rows::ReadOut => {
                let (inputs, positions, _) = self.input.tokens.size3()?;
                self.read_out(&mask.tensor(&[inputs, positions, x.size3()?.2], &x)?)?
            }
        };
        Ok(x.f_mul(&factors)?)
    }

    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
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
