//! The places at which a hook sees the forward pass.

use std::fmt;

use crate::{Result, error::index_of, names::named_enum};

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

/// A tensor of the forward pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Site {
    /// The input of layer 1: `[input, position, width]`.
    Embedding,
    /// A part of a layer. Layers count from 1, and are depths: a six-layer ALBERT has six.
    Layer(usize, Part),
}

impl Site {
    /// The sites that a name stands for in a model of this depth: `embedding`, or a [`Part`] in every
    /// layer. `attention` is another name for `pattern`.
    pub fn all_named(name: &str, layers: usize) -> Result<Vec<Self>> {
        let named = |part: Option<Part>| part.map_or("embedding", Part::name);
        let known: Vec<_> = [None].into_iter().chain(Part::ALL.iter().copied().map(Some)).collect();
        let name = if crate::names::normal(name) == "attention" { Part::Pattern.name() } else { name };
        Ok(match crate::names::find("site", name, &known, named)? {
            None => vec![Self::Embedding],
            Some(part) => Self::in_every_layer(part, layers),
        })
    }

    /// One part in each of the layers.
    pub fn in_every_layer(part: Part, layers: usize) -> Vec<Self> {
        (1..=layers).map(|layer| Self::Layer(layer, part)).collect()
    }

    /// The residual stream after so many layers; after none, that is the embedding.
    pub fn stream(layers: usize) -> Self {
        if layers == 0 { Self::Embedding } else { Self::Layer(layers, Part::Residual) }
    }

    /// The site's layer; 0 for the embedding.
    pub fn layer(self) -> usize {
        match self {
            Self::Embedding => 0,
            Self::Layer(layer, _) => layer,
        }
    }

    /// How many whole layers have run when the site is reached.
    pub(crate) fn layers_before(self) -> usize {
        if self == Self::stream(self.layer()) { self.layer() } else { self.layer() - 1 }
    }

    /// Refuses a layer that a model of this depth lacks.
    pub fn check(self, layers: usize) -> Result<()> {
        match self {
            Self::Embedding => Ok(()),
            Self::Layer(layer, _) => index_of("layer", layer, layers).map(drop),
        }
    }
}

/// The site's name in a capture file: `embedding`, `layer4` for a pattern, else like `layer4.residual`.
impl fmt::Display for Site {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Embedding => write!(formatter, "embedding"),
            Self::Layer(layer, Part::Pattern) => write!(formatter, "layer{layer}"),
            Self::Layer(layer, part) => write!(formatter, "layer{layer}.{part}"),
        }
    }
}
