//! Any transformer that we run: its weights, and the switches in which the families differ.

use tch::{Device, Kind, Tensor};

use super::{
    Detail, Input, Site,
    parts::{Backward, Linear, Nonlinearity, Norm, Rotation},
};
use data::{
    Result,
    error::{require, usage},
    names::named_enum,
};

named_enum! {
    /// What a model's head predicts.
    pub enum Output as "output" {
        /// The token after each position.
        NextToken = "next token",
        /// The token behind a mask.
        MaskedToken = "masked token",
        /// The label of the whole input.
        SequenceLabel = "sequence label",
        /// The label of each token.
        TokenLabel = "token label",
    }
}

/// Where a layer's norms stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// After each addition to the stream.
    PostNorm,
    /// Before attention and before the feed-forward block.
    PreNorm,
    /// The same, but the feed-forward block reads the layer's input, not attention's output.
    Parallel,
}

#[derive(Debug)]
pub struct Embedding {
    pub tokens: Tensor,
    pub types: Option<Tensor>,
    pub positions: Option<Tensor>,
    pub norm: Option<Norm>,
    pub projection: Option<Linear>,
}

impl Embedding {
    pub fn of_tokens(tokens: Tensor) -> Self {
        Self { tokens, types: None, positions: None, norm: None, projection: None }
    }
}

/// The weights of one layer.
#[derive(Debug)]
pub struct Block {
    pub query: Linear,
    /// With grouped keys, this and `value` have fewer heads than `query`.
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
    pub attention_norm: Norm,
    pub up: Linear,
    /// If there is one, its output is multiplied by that of `up`, after the non-linearity.
    pub linear_up: Option<Linear>,
    pub down: Linear,
    pub feed_forward_norm: Norm,
}

/// What turns the final stream into logits.
#[derive(Debug)]
pub struct Head {
    pub output: Output,
    pub hidden: Option<(Linear, Nonlinearity)>,
    pub norm: Option<Norm>,
    pub logits: Linear,
}

impl Head {
    /// What the last matrix reads.
    pub fn features(&self, states: &Tensor, backward: Backward) -> Result<Tensor> {
        let hidden = match &self.hidden {
            Some((map, nonlinearity)) => nonlinearity.apply(map.apply(states)?, backward)?,
            None => states.shallow_clone(),
        };
        self.norm.iter().try_fold(hidden, |hidden, norm| norm.apply(&hidden, backward))
    }
}

/// A transformer of any family, on a device.
#[derive(Debug)]
pub struct Model {
    pub embedding: Embedding,
    pub blocks: Vec<Block>,
    /// The block that each layer runs.
    pub block_of: Vec<usize>,
    pub final_norm: Option<Norm>,
    /// Or why there is none.
    pub head: std::result::Result<Head, String>,
    pub heads: usize,
    pub wiring: Wiring,
    pub nonlinearity: Nonlinearity,
    pub causal: bool,
    /// Whether the embedding is added to the stream again before every layer after the first.
    pub injection: bool,
    /// The frequencies of rotary positions.
    pub rotary: Option<Tensor>,
}

impl Model {
    /// The depth.
    pub fn layers(&self) -> usize {
        self.block_of.len()
    }

    /// The query heads of each layer.
    pub fn heads(&self) -> usize {
        self.heads
    }

    /// Whether each token sees only itself and those before it.
    pub fn is_causal(&self) -> bool {
        self.causal
    }

    /// Where the weights are.
    pub fn device(&self) -> Device {
        self.embedding.tokens.device()
    }

    /// What its logits are about; an error if it has no head.
    pub fn output(&self) -> Result<Output> {
        self.head().map(|head| head.output)
    }

    pub fn head(&self) -> Result<&Head> {
        self.head.as_ref().map_err(|reason| usage!("{reason}"))
    }

    /// The neurons of each feed-forward block.
    pub fn neurons(&self) -> usize {
        self.blocks[0].up.weight.size()[0] as usize
    }

    /// The width of the residual stream.
    pub fn width(&self) -> usize {
        self.blocks[0].output.weight.size()[0] as usize
    }

    pub fn head_width(&self) -> i64 {
        self.blocks[0].query.weight.size()[0] / self.heads as i64
    }

    /// Refuses a site that this model lacks.
    pub fn check(&self, site: Site) -> Result<()> {
        site.check(self.layers())?;
        match site {
            Site::Detail(_, Detail::ResidualMid) => {
                require!(
                    self.wiring != Wiring::Parallel,
                    "attention and the feed-forward block run side by side in this model, so no stream lies between them; \
                 choose the site residual"
                );
            }
            Site::Detail(layer, Detail::FinalNorm) => {
                require!(
                    self.final_norm.is_some() && layer == self.layers(),
                    "there is no final norm after layer {layer} of this model; choose the site residual"
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// The final norm's output for a residual stream.
    pub fn normalise(&self, stream: &Tensor, backward: Backward) -> Result<Tensor> {
        self.final_norm.iter().try_fold(stream.shallow_clone(), |stream, norm| norm.apply(&stream, backward))
    }

    /// All logits of some final states.
    pub fn logits(&self, states: &Tensor) -> Result<Tensor> {
        self.logits_with(states, Backward::Gradient)
    }

    pub fn logits_with(&self, states: &Tensor, backward: Backward) -> Result<Tensor> {
        let head = self.head()?;
        Ok(head.logits.apply(&head.features(states, backward)?)?.f_to_kind(Kind::Float)?)
    }

    /// A layer's queries, keys or values, `[…, head, position, head width]`, from what attention reads.
    pub fn split_heads(&self, map: &Linear, normed: &Tensor) -> Result<Tensor> {
        self.for_each_head(map.apply(normed)?.f_unflatten(-1, [-1, self.head_width()])?.f_transpose(-3, -2)?)
    }

    /// The matrix of queries, keys or values as `[head, head width, width]`.
    pub fn weights_by_head(&self, map: &Linear) -> Result<Tensor> {
        self.for_each_head(map.weight.f_unflatten(0, [-1, self.head_width()])?)
    }

    /// With grouped keys, gives each query head its own copy of the head that it shares.
    fn for_each_head(&self, split: Tensor) -> Result<Tensor> {
        let heads = self.heads as i64;
        Ok(match heads / split.size()[split.dim() - 3] {
            1 => split,
            group => split.f_repeat_interleave_self_int(group, -3, heads)?,
        })
    }

    pub fn rotation(&self, input: &Input) -> Result<Option<Rotation>> {
        self.rotary.as_ref().map(|frequencies| Rotation::new(frequencies, &input.positions()?)).transpose()
    }

    /// A feed-forward block's neurons, from the stream that it reads.
    pub fn activate(&self, block: &Block, stream: &Tensor, backward: Backward) -> Result<Tensor> {
        let normed = match self.wiring {
            Wiring::PostNorm => stream.shallow_clone(),
            _ => block.feed_forward_norm.apply(stream, backward)?,
        };
        let active = self.nonlinearity.apply(block.up.apply(&normed)?, backward)?;
        let Some(linear) = &block.linear_up else { return Ok(active) };
        let product = active.f_mul(&linear.apply(&normed)?)?;
        Ok(match backward {
            Backward::Gradient => product,
            Backward::Relevance => product.f_lerp(&product.f_detach()?, 0.5)?,
        })
    }

    /// What a layer's attention reads of its input.
    pub fn attention_input(&self, block: &Block, stream: &Tensor, backward: Backward) -> Result<Tensor> {
        match self.wiring {
            Wiring::PostNorm => Ok(stream.shallow_clone()),
            _ => block.attention_norm.apply(stream, backward),
        }
    }

    /// The block of a layer, from 1.
    pub fn block(&self, layer: usize) -> &Block {
        &self.blocks[self.block_of[layer - 1]]
    }
}
