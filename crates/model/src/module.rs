//! The groups into which a model's parameters fall.

use std::fmt;

use serde::Serialize;

use super::{Detail, Model, Part, Site};
use data::{
    Result,
    error::usage,
    names::{named_enum, normal},
};

named_enum! {
    /// What a module does. A block's norms go with the attention or the feed-forward weights that they serve.
    pub enum ModuleKind as "part" {
        /// The embedding tables, with any norm and projection; and the last matrix, where both models tie it to them.
        Embedding = "embedding",
        /// A block's queries, keys, values and output matrix.
        Attention = "attention",
        /// A block's feed-forward matrices.
        FeedForward = "feed_forward",
        /// Any final norm, and what turns the stream into logits.
        Head = "head",
    }
}

/// One group of weights. It is shown as `embedding`, `L3Attn`, `L3MLP` or `head`; those names count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Module {
    /// The block, from 1; 0 for the embedding, and one past the last for the head. A block that several layers
    /// share, as in ALBERT, is one module.
    pub layer: usize,
    pub part: ModuleKind,
}

impl fmt::Display for Module {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.part {
            ModuleKind::Attention => write!(formatter, "L{}Attn", self.layer - 1),
            ModuleKind::FeedForward => write!(formatter, "L{}MLP", self.layer - 1),
            other => write!(formatter, "{other}"),
        }
    }
}

impl Module {
    pub fn all(model: &Model) -> Vec<Self> {
        let (blocks, module) = (model.blocks.len(), |layer, part| Self { layer, part });
        let inner = (1..=blocks).flat_map(|layer| {
            [ModuleKind::Attention, ModuleKind::FeedForward].map(|part| module(layer, part))
        });
        [module(0, ModuleKind::Embedding)]
            .into_iter()
            .chain(inner)
            .chain([module(blocks + 1, ModuleKind::Head)])
            .collect()
    }

    /// The modules of a model that some names stand for; `attention` and `feed_forward` mean those of every block.
    pub fn named(names: &[String], model: &Model) -> Result<Vec<Self>> {
        let all = Self::all(model);
        let is_called = |module: &Self, name: &str| {
            [module.to_string().as_str(), module.part.name()].map(normal).contains(&normal(name))
        };
        match names.iter().find(|name| !all.iter().any(|module| is_called(module, name))) {
            Some(name) => Err(usage!(
                "`{name}` is no part of this model; write embedding, attention, feed_forward, head, or names from L0Attn and \
                 L0MLP to L{}MLP",
                model.blocks.len() - 1
            )),
            None => Ok(all
                .into_iter()
                .filter(|module| names.iter().any(|name| is_called(module, name)))
                .collect()),
        }
    }

    fn layers(self, model: &Model) -> impl Iterator<Item = usize> {
        (1..=model.layers()).filter(move |layer| model.block_of[layer - 1] + 1 == self.layer)
    }

    /// The sites at which this module writes to the stream.
    pub fn outputs(self, model: &Model) -> Vec<Site> {
        let in_layers = |part| self.layers(model).map(|layer| Site::Layer(layer, part)).collect();
        match self.part {
            ModuleKind::Embedding => vec![Site::Embedding],
            ModuleKind::Attention => in_layers(Part::AttentionOutput),
            ModuleKind::FeedForward => in_layers(Part::FeedForwardOutput),
            ModuleKind::Head => Vec::new(),
        }
    }

    /// A pass may take over all that an earlier one computed before this site, if only this module has changed.
    pub fn resumes_at(self, model: &Model) -> Option<Site> {
        match (self.part, self.layers(model).next()) {
            (ModuleKind::Embedding, _) => None,
            (ModuleKind::Attention, Some(layer)) => Some(Site::stream(layer - 1)),
            (ModuleKind::FeedForward, Some(layer)) => Some(Site::Detail(layer, Detail::ResidualMid)),
            _ => Some(Site::stream(model.layers())),
        }
    }
}
