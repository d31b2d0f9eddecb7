//! What a family's file reads of a checkpoint.

use super::head::HeadNames;
use model::{Block, Embedding, Norm, Wiring};

/// All of a model but its head.
pub(super) struct Body {
    /// The prefix of the base model's tensor names, such as `bert.`.
    pub prefix: String,
    pub embedding: Embedding,
    pub blocks: Vec<Block>,
    /// The block that each layer runs, if layers share them.
    pub block_of: Option<Vec<usize>>,
    pub final_norm: Option<Norm>,
    pub wiring: Wiring,
    pub numbering: Numbering,
    pub head: HeadNames,
}

/// How a model numbers its positions.
#[derive(Clone, Copy, Debug)]
pub struct Numbering {
    /// The most tokens in one input.
    pub limit: usize,
    /// RoBERTa's padding token. Its id is also its position, and the positions of other tokens count on from there.
    pub after_padding: Option<u32>,
}

impl Numbering {
    pub fn from_zero(limit: i64) -> Self {
        Self { limit: limit as usize, after_padding: None }
    }
}
