//! The places at which a hook sees the forward pass.

use std::{cmp::Ordering, fmt};

use data::{Result, error::index_of, names::named_enum};

named_enum! {
    /// A tensor inside one layer, in the order of computation.
    pub enum Part as "site" {
        /// `[input, head, position, head width]`.
        Queries = "queries",
        /// `[input, head, position, head width]`.
        Keys = "keys",
        /// `[input, head, position, head width]`.
        Values = "values",
        /// Scaled and masked, before the softmax: `[input, head, query, key]`.
        Scores = "scores",
        /// After the softmax and before dropout: `[input, head, query, key]`.
        Pattern = "pattern",
        /// Each head's mix of values, before the output projection: `[input, head, position, head width]`.
        HeadOutputs = "head_outputs",
        /// What attention adds to the residual stream: `[input, position, width]`.
        AttentionOutput = "attention_output",
        /// What the feed-forward block adds to the residual stream: `[input, position, width]`.
        FeedForwardOutput = "feed_forward_output",
        /// The layer's output: `[input, position, width]`.
        Residual = "residual",
    }
}

named_enum! {
    /// A tensor that a hook is shown only if it [asks](super::Hook::wants).
    ///
    /// Each norm has two, named after the tensor that the norm makes. Its scale, `[input, position, 1]`, is what it
    /// divides by. The normalized stream, `[input, position, width]`, is the quotient, before the gain and the bias.
    pub enum Detail as "site" {
        /// What each head adds to the residual stream, without the bias: `[input, head, position, width]`.
        HeadResults = "head_results",
        /// The stream between attention and the feed-forward block: `[input, position, width]`.
        ResidualMid = "residual_mid",
        /// The feed-forward block's hidden layer, after the non-linearity: `[input, position, neuron]`.
        Neurons = "neurons",
        /// The norm after the last layer of a pre-norm model: `[input, read-out, width]`.
        FinalNorm = "final_norm",
        /// The rows of the token table: `[input, position, table width]`. Its layer is 0.
        TokenEmbedding = "token_embedding",
        /// The rows of the position table: `[input, position, table width]`. Its layer is 0.
        PositionEmbedding = "position_embedding",
        /// What the non-linearity reads: `[input, position, neuron]`.
        NeuronInputs = "neuron_inputs",
        /// What a gate multiplies: `[input, position, neuron]`.
        GatedValues = "gated_values",
        AttentionInputScale = "attention_input_scale",
        AttentionInputNormalized = "attention_input_normalized",
        FeedForwardInputScale = "feed_forward_input_scale",
        FeedForwardInputNormalized = "feed_forward_input_normalized",
        ResidualMidScale = "residual_mid_scale",
        ResidualMidNormalized = "residual_mid_normalized",
        ResidualScale = "residual_scale",
        ResidualNormalized = "residual_normalized",
        FinalScale = "final_scale",
        FinalNormalized = "final_normalized",
    }
}

/// A tensor of the forward pass. Sites compare in the order in which they are computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    /// The input of layer 1: `[input, position, width]`.
    Embedding,
    /// A part of a layer. Layers count from 1, and are depths: a six-layer ALBERT has six.
    Layer(usize, Part),
    /// A further tensor of a layer, or of the embedding.
    Detail(usize, Detail),
}

/// Every kind of site, in the order of computation.
const STAGES: [Site; 28] = [
    Site::Detail(0, Detail::TokenEmbedding),
    Site::Detail(0, Detail::PositionEmbedding),
    Site::Embedding,
    Site::Detail(0, Detail::AttentionInputScale),
    Site::Detail(0, Detail::AttentionInputNormalized),
    Site::Layer(0, Part::Queries),
    Site::Layer(0, Part::Keys),
    Site::Layer(0, Part::Values),
    Site::Layer(0, Part::Scores),
    Site::Layer(0, Part::Pattern),
    Site::Layer(0, Part::HeadOutputs),
    Site::Detail(0, Detail::HeadResults),
    Site::Layer(0, Part::AttentionOutput),
    Site::Detail(0, Detail::ResidualMidScale),
    Site::Detail(0, Detail::ResidualMidNormalized),
    Site::Detail(0, Detail::ResidualMid),
    Site::Detail(0, Detail::FeedForwardInputScale),
    Site::Detail(0, Detail::FeedForwardInputNormalized),
    Site::Detail(0, Detail::NeuronInputs),
    Site::Detail(0, Detail::GatedValues),
    Site::Detail(0, Detail::Neurons),
    Site::Layer(0, Part::FeedForwardOutput),
    Site::Detail(0, Detail::ResidualScale),
    Site::Detail(0, Detail::ResidualNormalized),
    Site::Layer(0, Part::Residual),
    Site::Detail(0, Detail::FinalScale),
    Site::Detail(0, Detail::FinalNormalized),
    Site::Detail(0, Detail::FinalNorm),
];

impl Ord for Site {
    fn cmp(&self, other: &Self) -> Ordering {
        self.layer().cmp(&other.layer()).then_with(|| self.stage().cmp(&other.stage()))
    }
}

impl PartialOrd for Site {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Site {
    /// The sites that a name stands for in a model of this depth: one site before or after the layers, such as
    /// `embedding`, or a [`Part`] or [`Detail`] in every layer. `attention` is another name for `pattern`, and
    /// TransformerLens's kinds, such as `hook_z` or `resid_post`, are known too.
    pub fn all_named(name: &str, layers: usize) -> Result<Vec<Self>> {
        let known = STAGES.map(|site| site.in_layer(layers));
        let name = if data::names::normal(name) == "attention" { Part::Pattern.name() } else { name };
        let name = super::site_name::our_kind(&data::names::normal(name)).unwrap_or(name);
        Ok(match data::names::find("site", name, &known, Self::name)? {
            site if site.is_before_layers() || site.is_after_layers() => vec![site],
            site => (1..=layers).map(|layer| site.in_layer(layer)).collect(),
        })
    }

    /// The name that [`Site::all_named`] takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Embedding => "embedding",
            Self::Layer(_, part) => part.name(),
            Self::Detail(_, detail) => detail.name(),
        }
    }

    /// Every site that a layer can have, in the order of computation. Layer 0 has those of the embedding.
    pub(crate) fn within_layer(layer: usize) -> impl Iterator<Item = Self> {
        STAGES
            .into_iter()
            .map(move |site| site.in_layer(layer))
            .filter(move |site| site.is_before_layers() == (layer == 0))
    }

    pub(super) fn in_layer(self, layer: usize) -> Self {
        match self {
            Self::Layer(_, part) => Self::Layer(layer, part),
            Self::Detail(_, detail) if !self.is_before_layers() => Self::Detail(layer, detail),
            _ => self,
        }
    }

    /// The site's index in [`STAGES`].
    fn stage(self) -> Option<usize> {
        let kind = self.in_layer(0);
        STAGES.iter().position(|&site| site == kind)
    }

    /// Whether it is the embedding, or a part of it.
    pub fn is_before_layers(self) -> bool {
        matches!(self, Self::Embedding | Self::Detail(_, Detail::TokenEmbedding | Detail::PositionEmbedding))
    }

    /// Whether it belongs to the final norm, which is computed only at the read-out positions.
    pub fn is_after_layers(self) -> bool {
        matches!(self, Self::Detail(_, Detail::FinalScale | Detail::FinalNormalized | Detail::FinalNorm))
    }

    pub fn has_heads(self) -> bool {
        use Part::{HeadOutputs, Keys, Pattern, Queries, Scores, Values};
        matches!(
            self,
            Self::Layer(_, Queries | Keys | Values | Scores | Pattern | HeadOutputs)
                | Self::Detail(_, Detail::HeadResults)
        )
    }

    /// The axis of positions. In scores and patterns, it is the axis of queries.
    pub fn position_axis(self) -> i64 {
        1 + i64::from(self.has_heads())
    }

    /// Whether its last axis is one of keys.
    pub fn has_keys(self) -> bool {
        matches!(self, Self::Layer(_, Part::Scores | Part::Pattern))
    }

    /// One part in each of the layers.
    pub fn in_every_layer(part: Part, layers: usize) -> Vec<Self> {
        (1..=layers).map(|layer| Self::Layer(layer, part)).collect()
    }

    /// The residual stream after `layers` layers. After none, it is the embedding.
    pub fn stream(layers: usize) -> Self {
        if layers == 0 { Self::Embedding } else { Self::Layer(layers, Part::Residual) }
    }

    /// The site's layer; 0 for the embedding.
    pub fn layer(self) -> usize {
        match self {
            Self::Embedding => 0,
            Self::Layer(layer, _) | Self::Detail(layer, _) => layer,
        }
    }

    /// How many whole layers have run when the site is reached.
    pub(crate) fn layers_before(self) -> usize {
        if self >= Self::stream(self.layer()) { self.layer() } else { self.layer().saturating_sub(1) }
    }

    /// Refuses a layer that a model of this depth lacks.
    pub fn check(self, layers: usize) -> Result<()> {
        match self {
            _ if self.is_before_layers() => Ok(()),
            _ => index_of("layer", self.layer(), layers).map(drop),
        }
    }
}

/// The site's name in a capture file: `embedding`, `layer4` for a pattern, else like `layer4.residual`.
impl fmt::Display for Site {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            _ if self.is_before_layers() => write!(formatter, "{}", self.name()),
            Self::Layer(layer, Part::Pattern) => write!(formatter, "layer{layer}"),
            _ => write!(formatter, "layer{}.{}", self.layer(), self.name()),
        }
    }
}
