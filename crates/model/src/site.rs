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
    /// A tensor of a layer that a hook is shown only if it [asks](super::Hook::wants).
    pub enum Detail as "site" {
        /// What each head adds to the residual stream, without the bias: `[input, head, position, width]`.
        HeadResults = "head_results",
        /// The stream between attention and the feed-forward block: `[input, position, width]`.
        ResidualMid = "residual_mid",
        /// The feed-forward block's hidden layer, after the non-linearity: `[input, position, neuron]`.
        Neurons = "neurons",
        /// The norm after the last layer of a pre-norm model: `[input, read-out, width]`.
        FinalNorm = "final_norm",
    }
}

/// A tensor of the forward pass. Sites compare in the order in which they are computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    /// The input of layer 1: `[input, position, width]`.
    Embedding,
    /// A part of a layer. Layers count from 1, and are depths: a six-layer ALBERT has six.
    Layer(usize, Part),
    /// A further tensor of a layer.
    Detail(usize, Detail),
}

/// A layer's sites in the order of computation, each with whether it has an axis of heads.
const STAGES: [(Site, bool); 13] = [
    (Site::Layer(0, Part::Queries), true),
    (Site::Layer(0, Part::Keys), true),
    (Site::Layer(0, Part::Values), true),
    (Site::Layer(0, Part::Scores), true),
    (Site::Layer(0, Part::Pattern), true),
    (Site::Layer(0, Part::HeadOutputs), true),
    (Site::Detail(0, Detail::HeadResults), true),
    (Site::Layer(0, Part::AttentionOutput), false),
    (Site::Detail(0, Detail::ResidualMid), false),
    (Site::Detail(0, Detail::Neurons), false),
    (Site::Layer(0, Part::FeedForwardOutput), false),
    (Site::Layer(0, Part::Residual), false),
    (Site::Detail(0, Detail::FinalNorm), false),
];

impl Ord for Site {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.layer(), self.stage()).cmp(&(other.layer(), other.stage()))
    }
}

impl PartialOrd for Site {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Site {
    /// The sites that a name stands for in a model of this depth: `embedding`, `final_norm`, or
    /// another [`Part`] or [`Detail`] in every layer. `attention` is another name for `pattern`, and TransformerLens's
    /// kinds, such as `hook_z` or `resid_post`, are known too.
    pub fn all_named(name: &str, layers: usize) -> Result<Vec<Self>> {
        let known = Vec::from_iter([Self::Embedding].into_iter().chain(Self::within_layer(layers)));
        let name = if data::names::normal(name) == "attention" { Part::Pattern.name() } else { name };
        let name = super::site_name::our_kind(&data::names::normal(name)).unwrap_or(name);
        Ok(match data::names::find("site", name, &known, Self::name)? {
            site @ (Self::Embedding | Self::Detail(_, Detail::FinalNorm)) => vec![site],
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

    /// Every site that a layer can have, in the order of computation.
    pub(crate) fn within_layer(layer: usize) -> impl Iterator<Item = Self> {
        STAGES.into_iter().map(move |(site, _)| site.in_layer(layer))
    }

    pub(super) fn in_layer(self, layer: usize) -> Self {
        match self {
            Self::Embedding => self,
            Self::Layer(_, part) => Self::Layer(layer, part),
            Self::Detail(_, detail) => Self::Detail(layer, detail),
        }
    }

    /// The site's index in [`STAGES`]; the embedding has none.
    fn stage(self) -> Option<usize> {
        STAGES.iter().position(|&(site, _)| site == self.in_layer(0))
    }

    pub fn has_heads(self) -> bool {
        self.stage().is_some_and(|stage| STAGES[stage].1)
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
        if self >= Self::stream(self.layer()) { self.layer() } else { self.layer() - 1 }
    }

    /// Refuses a layer that a model of this depth lacks.
    pub fn check(self, layers: usize) -> Result<()> {
        match self {
            Self::Embedding => Ok(()),
            _ => index_of("layer", self.layer(), layers).map(drop),
        }
    }
}

/// The site's name in a capture file: `embedding`, `layer4` for a pattern, else like `layer4.residual`.
impl fmt::Display for Site {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Embedding => write!(formatter, "embedding"),
            Self::Layer(layer, Part::Pattern) => write!(formatter, "layer{layer}"),
            _ => write!(formatter, "layer{}.{}", self.layer(), self.name()),
        }
    }
}
