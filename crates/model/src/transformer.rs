//! Any transformer that we run: its weights, and the switches in which the families differ.

use std::sync::Arc;

use tch::{Device, Kind, Tensor};

use super::{
    Attention, Backward, FeedForward, Intervention, Linear, NamedTensor, Nonlinearity, Norm, gather,
    parts::soft_capped,
};
use data::{Result, error::usage, names::named_enum};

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
    /// The tables may be in the half-precision format of their file.
    pub tokens: NamedTensor,
    /// The factor on the rows of `tokens`. Gemma's is the root of its width.
    pub scale: f64,
    pub types: Option<NamedTensor>,
    pub positions: Option<NamedTensor>,
    pub norm: Option<Norm>,
    pub projection: Option<Linear>,
}

impl Embedding {
    pub fn of_tokens(tokens: NamedTensor) -> Self {
        Self { tokens, scale: 1.0, types: None, positions: None, norm: None, projection: None }
    }

    /// Rows of a table in the stream's number format. That is f32, unless the whole model is in another format.
    pub(super) fn widened(&self, rows: &Tensor) -> Result<Tensor> {
        let of_stream = self.norm.as_ref().map_or(Kind::Float, |norm| norm.weight.kind());
        Ok(rows.f_to_kind(if rows.kind() == Kind::Double { Kind::Double } else { of_stream })?)
    }
}

/// One layer. The model's [`Wiring`] says where these two norms stand. OLMo 2 has neither, and ModernBERT's first layer
/// has none for attention.
#[derive(Clone, Debug)]
pub struct Block {
    pub attention: Attention,
    pub attention_norm: Option<Norm>,
    pub feed_forward: FeedForward,
    pub feed_forward_norm: Option<Norm>,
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
    /// Pass its results through [`Head::capped`].
    pub logits: Linear,
    /// The bound of the logits, as in Gemma 2.
    pub soft_cap: Option<f64>,
    /// Whether the head reads the mean of all tokens' final states, as a ModernBERT classifier may.
    pub reads_mean: bool,
}

impl Head {
    /// A head of one matrix.
    pub fn new(output: Output, logits: Linear) -> Self {
        Self { output, hidden: None, norm: None, logits, soft_cap: None, reads_mean: false }
    }

    /// The logits, from any of the last matrix's results.
    pub fn capped(&self, results: Tensor, backward: Backward) -> Result<Tensor> {
        soft_capped(results, self.soft_cap, backward)
    }

    /// What the last matrix reads.
    pub fn features(&self, states: &Tensor, backward: Backward) -> Result<Tensor> {
        let hidden = match &self.hidden {
            Some((map, nonlinearity)) => nonlinearity.apply(map.apply(states)?, backward)?,
            None => states.shallow_clone(),
        };
        Norm::apply_any(self.norm.as_ref(), &hidden, backward)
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
        Norm::apply_any(self.final_norm.as_ref(), stream, backward)
    }

    /// See [`Head::reads_mean`].
    pub fn reads_mean(&self) -> bool {
        self.head.as_ref().is_ok_and(|head| head.reads_mean)
    }

    /// What the head reads at the read-outs, `[copies × input, read-out]`, of a last stream, `[copies × input, position,
    /// width]`. `is_real` is the input's mask, and `normalise` stands for the final norm.
    pub fn final_states(
        &self,
        stream: &Tensor,
        [readout, is_real]: [Option<&Tensor>; 2],
        normalise: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let read = |all: &Tensor| readout.map_or_else(|| Ok(all.shallow_clone()), |at| gather(all, at));
        if !self.reads_mean() {
            return normalise(&read(stream)?);
        }
        let (states, (rows, positions, _)) = (normalise(stream)?, stream.size3()?);
        let weights = match is_real {
            Some(mask) => mask.f_to_kind(states.kind())?.f_repeat([rows / mask.size2()?.0, 1])?,
            None => Tensor::f_ones([rows, positions], (states.kind(), states.device()))?,
        };
        let weights = weights.f_div(&weights.f_sum_dim_intlist(1, true, None)?)?;
        read(&weights.f_unsqueeze(1)?.f_matmul(&states)?.f_expand_as(&states)?)
    }

    /// All logits of some final states.
    pub fn logits(&self, states: &Tensor) -> Result<Tensor> {
        self.logits_with(states, Backward::Gradient)
    }

    pub fn logits_with(&self, states: &Tensor, backward: Backward) -> Result<Tensor> {
        let head = self.head()?;
        head.capped(head.logits.apply(&head.features(states, backward)?)?.f_to_kind(Kind::Float)?, backward)
    }

    /// What a block's attention reads of the stream.
    pub fn attention_input(&self, block: &Block, stream: &Tensor, backward: Backward) -> Result<Tensor> {
        self.pre_norm(block.attention_norm.as_ref(), stream, backward)
    }

    /// What a block's feed-forward part reads of the stream.
    pub fn feed_forward_input(&self, block: &Block, stream: &Tensor, backward: Backward) -> Result<Tensor> {
        self.pre_norm(block.feed_forward_norm.as_ref(), stream, backward)
    }

    fn pre_norm(&self, norm: Option<&Norm>, stream: &Tensor, backward: Backward) -> Result<Tensor> {
        Norm::apply_any(norm.filter(|_| self.wiring != Wiring::PostNorm), stream, backward)
    }

    /// The block of a layer, from 1.
    pub fn block(&self, layer: usize) -> &Block {
        &self.blocks[self.block_of[layer - 1]]
    }
}
