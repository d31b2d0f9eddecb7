//! Any transformer that we run: its weights, and the switches in which the families differ.

use std::sync::Arc;

use tch::{Device, Kind, Tensor};

use super::{
    Attention, AttentionMask, Backward, FeedForward, Input, Intervention, Linear, NamedTensor, Nonlinearity,
    Norm, Rotation,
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
    /// As in `PreNorm`, but the feed-forward block reads the layer's input, not attention's output.
    Parallel,
}

#[derive(Clone, Debug)]
pub struct Embedding {
    pub tokens: NamedTensor,
    pub types: Option<NamedTensor>,
    pub positions: Option<NamedTensor>,
    pub norm: Option<Norm>,
    pub projection: Option<Linear>,
}

impl Embedding {
    pub fn of_tokens(tokens: NamedTensor) -> Self {
        Self { tokens, types: None, positions: None, norm: None, projection: None }
    }
}

/// One layer. The model's [`Wiring`] says where its norms stand.
#[derive(Clone, Debug)]
pub struct Block {
    pub attention: Attention,
    pub attention_norm: Norm,
    pub feed_forward: FeedForward,
    pub feed_forward_norm: Norm,
}

impl Block {
    pub fn matrices_mut(&mut self) -> impl Iterator<Item = &mut Linear> {
        let Self { attention, feed_forward, .. } = self;
        [&mut attention.query, &mut attention.key, &mut attention.value, &mut attention.output]
            .into_iter()
            .chain(&mut feed_forward.gate)
            .chain([&mut feed_forward.up, &mut feed_forward.down])
    }
}

/// What turns the final stream into logits.
#[derive(Clone, Debug)]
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
#[derive(Clone, Debug)]
pub struct Model {
    pub embedding: Embedding,
    pub blocks: Vec<Block>,
    /// The block that each layer runs.
    pub block_of: Vec<usize>,
    pub final_norm: Option<Norm>,
    /// The output head, or the reason that it is missing.
    pub head: std::result::Result<Head, String>,
    pub wiring: Wiring,
    /// Whether the embedding is added to the stream again before every layer after the first.
    pub injection: bool,
    /// The frequencies of rotary positions.
    pub rotary: Option<NamedTensor>,
    /// A change that every pass makes, before its own hook sees a site. A loaded model has none.
    pub intervention: Option<Arc<dyn Intervention>>,
}

impl Model {
    pub fn layers(&self) -> usize {
        self.block_of.len()
    }

    /// The query heads of each layer.
    pub fn heads(&self) -> usize {
        self.blocks[0].attention.heads as usize
    }

    /// Whether each token sees only itself and the tokens before it.
    pub fn is_causal(&self) -> bool {
        self.blocks.iter().all(|block| block.attention.causal)
    }

    pub fn device(&self) -> Device {
        self.embedding.tokens.device()
    }

    /// What the head predicts; an error if the model has no head.
    pub fn output(&self) -> Result<Output> {
        self.head().map(|head| head.output)
    }

    pub fn head(&self) -> Result<&Head> {
        self.head.as_ref().map_err(|reason| usage!("{reason}"))
    }

    /// The neurons of each feed-forward block.
    pub fn neurons(&self) -> usize {
        self.blocks[0].feed_forward.up.weight.size()[0] as usize
    }

    /// The width of the residual stream.
    pub fn width(&self) -> usize {
        self.blocks[0].attention.output.weight.size()[0] as usize
    }

    /// Whether a pass that is run again may leave out the positions before the first one that changes. An
    /// intervention must see them all.
    pub fn can_skip_prefix(&self) -> bool {
        self.is_causal() && self.intervention.is_none()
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

    /// The mask of an input, which all layers share.
    pub fn attention_mask(&self, input: &Input) -> Result<AttentionMask> {
        let causal = self.is_causal();
        require!(
            self.blocks.iter().all(|block| block.attention.causal == causal),
            "only some layers of this model have a causal mask, which is not supported; give it to all or to none"
        );
        AttentionMask::new(input, causal)
    }

    pub fn rotation(&self, input: &Input) -> Result<Option<Rotation>> {
        self.rotary.as_ref().map(|frequencies| Rotation::new(frequencies, &input.positions()?)).transpose()
    }

    /// What a block's attention reads of the stream.
    pub fn attention_input(&self, block: &Block, stream: &Tensor, backward: Backward) -> Result<Tensor> {
        self.pre_norm(&block.attention_norm, stream, backward)
    }

    /// What a block's feed-forward part reads of the stream.
    pub fn feed_forward_input(&self, block: &Block, stream: &Tensor, backward: Backward) -> Result<Tensor> {
        self.pre_norm(&block.feed_forward_norm, stream, backward)
    }

    fn pre_norm(&self, norm: &Norm, stream: &Tensor, backward: Backward) -> Result<Tensor> {
        match self.wiring {
            Wiring::PostNorm => Ok(stream.shallow_clone()),
            Wiring::PreNorm | Wiring::Parallel => norm.apply(stream, backward),
        }
    }

    /// The block of a layer, from 1.
    pub fn block(&self, layer: usize) -> &Block {
        &self.blocks[self.block_of[layer - 1]]
    }
}
