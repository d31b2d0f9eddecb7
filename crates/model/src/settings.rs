//! What defines a model, apart from its weights.

use serde::{Deserialize, Serialize};

use data::{Result, error::require, names::named_enum};

named_enum! {
    /// Whether layers share their weights.
    pub enum Arch as "architecture" {
        /// One block, run once for each layer; or one for each group of layers.
        Albert = "albert",
        /// A block of its own for each layer.
        Bert = "bert",
    }
}

named_enum! {
    /// The feed-forward non-linearity, under its Hugging Face name.
    pub enum Activation as "activation" {
        /// x Φ(x), with the error function.
        Gelu = "gelu",
        /// GELU's tanh approximation.
        GeluNew = "gelu_new",
    }
}

pub const MAX_LAYERS: usize = 256;
const MAX_WIDTH: usize = 32_768;
/// The most values in the attention patterns of one chain, over all layers and heads.
const MAX_ATTENTION: usize = 1 << 26;
const MAX_PARAMETERS: usize = 1_000_000_000;

/// The `[model]` section of a config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    pub arch: Arch,
    pub layers: usize,
    /// ALBERT's groups of consecutive layers, each with weights of its own.
    pub groups: usize,
    /// The blocks in each of ALBERT's groups, which its layers run in turn.
    pub group_blocks: usize,
    /// Attention heads in each layer; must divide the width.
    pub heads: usize,
    /// The size of the residual stream.
    pub width: usize,
    /// The size of the feed-forward block's hidden layer.
    pub feed_forward: usize,
    /// ALBERT's embedding size, from which a projection leads to the width; 0 for no projection.
    pub embedding_width: usize,
    pub activation: Activation,
    /// Dropout on the embedding, the attention output and (BERT only) the feed-forward output.
    pub dropout: f64,
    /// Dropout on the attention pattern.
    pub attention_dropout: f64,
    /// Dropout before the classifier.
    pub classifier_dropout: f64,
    /// The standard deviation of the initial weights.
    pub init_std: f64,
    pub norm_eps: f64,
    /// Whether LayerNorm comes before attention and the feed-forward block, and once more at the end.
    pub pre_norm: bool,
    /// Whether the embedding is added to the stream again before every layer after the first.
    pub injection: bool,
    /// Whether a token sees only itself and those before it. Clauses are then shown in chain order, and
    /// read out at their last token.
    pub causal: bool,
    /// In training, the standard deviation of uniform noise that is added to each layer's input.
    pub stream_noise: f64,
    /// In training, the standard deviation of uniform noise that is added to each attention score. It forces a margin
    /// between the right key and the others.
    pub score_noise: f64,
}

impl ModelConfig {
    pub fn check(&self) -> Result<()> {
        let Self { layers, heads, width, .. } = *self;
        require!((1..=MAX_LAYERS).contains(&layers), "model.layers must be 1 to {MAX_LAYERS}, not {layers}");
        for (key, size, least) in [
            ("width", width, 2),
            ("feed_forward", self.feed_forward, 1),
            ("embedding_width", self.embedding_width, 0),
        ] {
            require!(
                (least..=MAX_WIDTH).contains(&size),
                "model.{key} must be {least} to {MAX_WIDTH}, not {size}"
            );
        }
        require!(
            heads > 0 && width % heads == 0,
            "model.heads = {heads} does not divide model.width = {width}; change one of them"
        );
        require!(
            self.arch == Arch::Albert || self.embedding_width == 0,
            "BERT has no embedding projection; set model.embedding_width = 0"
        );
        let (groups, blocks) = (self.groups, self.group_blocks);
        require!(
            self.arch == Arch::Albert || (groups, blocks) == (1, 1),
            "BERT shares no weights; leave model.groups and model.group_blocks at 1, or use model.arch = \"albert\""
        );
        require!(
            blocks > 0 && layers % blocks == 0,
            "model.group_blocks = {blocks} does not divide the {layers} layers; change one of them"
        );
        require!(
            (1..=layers / blocks).contains(&groups),
            "model.groups must be 1 to {}, so that each has a layer, not {groups}",
            layers / blocks
        );
        for (key, size) in [("stream_noise", self.stream_noise), ("score_noise", self.score_noise)] {
            require!((0.0..=100.0).contains(&size), "model.{key} must be 0 to 100, not {size}");
        }
        for (key, rate) in [
            ("dropout", self.dropout),
            ("attention_dropout", self.attention_dropout),
            ("classifier_dropout", self.classifier_dropout),
        ] {
            require!((0.0..1.0).contains(&rate), "model.{key} must be at least 0 and below 1, not {rate}");
        }
        for (key, value) in [("init_std", self.init_std), ("norm_eps", self.norm_eps)] {
            require!(
                value > 0.0 && value <= 100.0,
                "model.{key} must be above 0 and at most 100, not {value}"
            );
        }
        let parameters = self.blocks() * width * (4 * width + 2 * self.feed_forward);
        require!(
            parameters <= MAX_PARAMETERS,
            "the model would have over {parameters} parameters, past the limit of {MAX_PARAMETERS}; \
             lower model.width or model.layers"
        );
        Ok(())
    }

    /// Refuses chains whose attention patterns over `positions` tokens would not fit in memory.
    pub fn check_attention(&self, positions: usize) -> Result<()> {
        let values = self.layers * self.heads * positions * positions;
        require!(
            values <= MAX_ATTENTION,
            "one chain's attention would have {values} values, past the limit of {MAX_ATTENTION}; use fewer layers, heads \
             or clauses"
        );
        Ok(())
    }

    /// The number of distinct sets of layer weights.
    pub fn blocks(&self) -> usize {
        match self.arch {
            Arch::Albert => self.groups * self.group_blocks,
            Arch::Bert => self.layers,
        }
    }

    /// The block that a layer runs; both count from 0.
    pub fn block_of(&self, layer: usize) -> usize {
        match self.arch {
            Arch::Bert => layer,
            Arch::Albert => shared_block(layer, self.layers, self.groups, self.group_blocks),
        }
    }

    /// The ways in which the model departs from a plain BERT or ALBERT.
    pub fn variants(&self) -> Vec<String> {
        let groups = format!("{} blocks", self.blocks());
        let all = [
            (self.arch == Arch::Albert && self.blocks() > 1, groups.as_str()),
            (self.pre_norm, "pre-norm"),
            (self.injection, "input injection"),
            (self.causal, "causal mask"),
        ];
        all.iter().filter(|variant| variant.0).map(|variant| variant.1.to_owned()).collect()
    }

    pub fn head_width(&self) -> usize {
        self.width / self.heads
    }

    /// The width of the embedding tables.
    pub fn table_width(&self) -> usize {
        if self.embedding_width == 0 { self.width } else { self.embedding_width }
    }
}

/// The block that a layer of an ALBERT runs, if each of its groups has `inner` blocks. Both count from 0.
pub fn shared_block(layer: usize, layers: usize, groups: usize, inner: usize) -> usize {
    // In floating point, as Hugging Face has it; whole numbers would differ at some depths.
    let each = (layers / inner) as f64 / groups as f64;
    let group = ((layer / inner) as f64 / each) as usize;
    group.min(groups - 1) * inner + layer % inner
}

/// A model's config together with the sizes that its task decides.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub model: ModelConfig,
    pub vocabulary: usize,
    /// The number of learned positions; 0 for no position embedding.
    pub positions: usize,
    pub classes: usize,
}

impl Shape {
    /// Refuses a model that is out of range, before any of it is allocated.
    pub fn check(&self) -> Result<()> {
        self.model.check()?;
        let rows = self.vocabulary.saturating_add(self.positions).saturating_add(self.classes);
        require!(
            rows.saturating_mul(self.model.width.max(self.model.table_width())) <= MAX_PARAMETERS,
            "the embeddings and the head would be past the limit of {MAX_PARAMETERS} parameters; use a smaller model"
        );
        Ok(())
    }

    /// Refuses inputs that the position embedding does not cover.
    pub fn check_length(&self, positions: usize) -> Result<()> {
        require!(
            self.positions == 0 || positions <= self.positions,
            "the input has {positions} tokens, but the model has only {} positions; use a shorter chain, or \
             train with a larger task.length",
            self.positions
        );
        Ok(())
    }
}
