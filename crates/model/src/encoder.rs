//! LEGO's models: BERT and ALBERT, over one flat vector of weights.

use std::sync::Arc;

use tch::{Device, Tensor};

use super::{
    Activation, Affine, Attention, Block, Embedding, FeedForward, Head, Hook, Input, Intervention, Layout,
    Linear, Model, NamedTensor, NoHook, Noise, Nonlinearity, Norm, Output, Pass, Shape, Site, ToInput,
    Weights, Wiring, convert::sizes,
};
use data::Result;

/// Whether dropout is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Eval,
    /// Dropout, with this step's masks.
    Train(Noise),
}

/// A [`Model`] with a linear classifier, whose parameters are views of one flat vector. It adds only what training
/// needs, which is dropout and noise; all of its arithmetic is the [`Pass`] that every model runs.
#[derive(Debug)]
pub struct Encoder {
    shape: Shape,
    parameters: Vec<Tensor>,
    /// Shares the memory of `parameters`.
    model: Model,
}

impl Encoder {
    pub fn new(weights: &Weights, device: Device) -> Result<Self> {
        Self::over(weights.shape(), &Tensor::f_from_slice(weights.values())?.f_to_device(device)?)
    }

    /// An encoder whose parameters share the memory of one flat tensor.
    pub fn over(shape: &Shape, flat: &Tensor) -> Result<Self> {
        let layout = Layout::new(shape);
        let view = |parameter: &super::Parameter| {
            let values = flat.f_narrow(0, parameter.range.start as i64, parameter.range.len() as i64)?;
            Ok(values.f_view(&sizes(&parameter.shape)[..])?.f_detach()?)
        };
        let parameters = layout.parameters.iter().map(view).collect::<Result<Vec<_>>>()?;
        Ok(Self { shape: shape.clone(), model: assemble(shape, &layout, &parameters), parameters })
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn device(&self) -> Device {
        self.model.device()
    }

    pub fn parameters(&self) -> &[Tensor] {
        &self.parameters
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Sets [`Model::intervention`].
    pub fn set_intervention(&mut self, intervention: Option<Arc<dyn Intervention>>) {
        self.model.intervention = intervention;
    }

    /// A batch on this encoder's device.
    pub fn input(&self, batch: &impl ToInput) -> Result<Input> {
        batch.to_input(self.device())
    }

    fn pass<'a>(&'a self, input: &'a Input, mode: Mode, hook: &'a mut dyn Hook) -> Result<Pass<'a>> {
        self.shape.check_length(input.tokens.size3()?.1 as usize)?;
        let mut pass = Pass::new(&self.model, input, hook)?;
        if let Mode::Train(noise) = mode {
            pass.noise = Some((noise, (&self.shape.model).into()));
        }
        Ok(pass)
    }

    /// The logits, `[input, read-out, class]`. The hook visits every site that it wants on the way.
    pub fn forward(&self, input: &Input, mode: Mode, hook: &mut dyn Hook) -> Result<Tensor> {
        let mut pass = self.pass(input, mode, hook)?;
        let stream = pass.up_to(pass.layers())?;
        self.model.logits(&pass.finish(&stream)?)
    }

    /// The tensors at some sites, without dropout. Nothing past the last of them is computed.
    pub fn trace(&self, input: &Input, sites: &[Site]) -> Result<Vec<Tensor>> {
        self.shape.check_length(input.tokens.size3()?.1 as usize)?;
        self.model.trace(input, sites)
    }

    /// The logits of [`Encoder::forward`] with no hook. `carried` is a stream for the first layer to go on from.
    pub fn logits(&self, input: &Input, mode: Mode, carried: Option<Tensor>) -> Result<Tensor> {
        let mut hook = NoHook;
        let mut pass = self.pass(input, mode, &mut hook)?;
        let embedded = pass.start()?;
        let stream = carried.map(|carried| carried.f_add(&embedded)).transpose()?.unwrap_or(embedded);
        self.model.logits(&pass.complete(0, stream)?)
    }

    /// The last layer's output.
    pub fn last_stream(&self, input: &Input, mode: Mode) -> Result<Tensor> {
        let mut hook = NoHook;
        let mut pass = self.pass(input, mode, &mut hook)?;
        pass.up_to(pass.layers())
    }

    /// The logits from the residual stream after `done` layers, which is the first site that the hook sees.
    pub fn forward_from(
        &self,
        input: &Input,
        done: usize,
        stream: &Tensor,
        hook: &mut dyn Hook,
    ) -> Result<Tensor> {
        self.model.logits(&self.pass(input, Mode::Eval, hook)?.run_from(done, stream)?)
    }
}

fn assemble(shape: &Shape, layout: &Layout, parameters: &[Tensor]) -> Model {
    let config = &shape.model;
    let tensor =
        |index: usize| NamedTensor::new(&layout.parameters[index].name, parameters[index].shallow_clone());
    let linear = |map: Affine| Linear::new(tensor(map.weight), Some(tensor(map.bias)));
    let norm = |norm: Affine| Norm::layer(tensor(norm.weight), Some(tensor(norm.bias)), config.norm_eps);
    let nonlinearity = match config.activation {
        Activation::Gelu => Nonlinearity::Gelu,
        Activation::GeluNew => Nonlinearity::GeluTanh,
    };
    let blocks = layout.blocks.iter().map(|block| {
        let matrices = [block.query, block.key, block.value, block.output].map(linear);
        Block {
            attention: Attention {
                causal: config.causal,
                may_fuse: false,
                ..Attention::new(matrices, config.heads as i64)
            },
            attention_norm: Some(norm(block.attention_norm)),
            feed_forward: FeedForward::new(linear(block.up), linear(block.down), nonlinearity),
            feed_forward_norm: Some(norm(block.output_norm)),
        }
    });
    Model {
        embedding: Embedding {
            positions: layout.positions.map(tensor),
            norm: Some(norm(layout.embedding_norm)),
            projection: layout.projection.map(linear),
            ..Embedding::of_tokens(tensor(layout.tokens))
        },
        blocks: blocks.collect(),
        block_of: (0..config.layers).map(|layer| config.block_of(layer)).collect(),
        final_norm: layout.final_norm.map(norm),
        head: Ok(Head::new(Output::TokenLabel, linear(layout.head))),
        wiring: if config.pre_norm { Wiring::PreNorm } else { Wiring::PostNorm },
        injection: config.injection,
        intervention: None,
    }
}
