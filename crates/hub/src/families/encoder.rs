//! What the post-norm encoders share.

use super::{Body, HeadNames, Numbering, Tensors};
use data::Result;
use model::{Attention, Block, Embedding, FeedForward, Nonlinearity, Wiring};

pub(super) struct Encoder {
    pub words: i64,
    pub positions: i64,
    pub types: Option<i64>,
    /// The width of the embedding tables.
    pub table_width: i64,
    pub width: i64,
    pub heads: i64,
    pub neurons: i64,
    pub epsilon: f64,
    pub nonlinearity: Nonlinearity,
}

impl Encoder {
    /// `blocks` are the blocks' names. `parts` are the names of a block's queries, keys, values, output, attention
    /// norm, two feed-forward matrices and output norm.
    pub fn read(
        &self,
        tensors: &mut Tensors,
        blocks: impl Iterator<Item = String>,
        parts: [&str; 8],
        head: HeadNames,
    ) -> Result<Body> {
        let &Self { width, neurons, epsilon, table_width, nonlinearity, .. } = self;
        let prefix = tensors.prefix_of("embeddings.word_embeddings.weight")?;
        let block = |block: String| {
            let [query, key, value, output, attention_norm, up, down, output_norm] =
                parts.map(|part| format!("{prefix}{block}.{part}"));
            let matrices = [
                tensors.exact_linear(&query, [width, width], true)?,
                tensors.exact_linear(&key, [width, width], true)?,
                tensors.linear(&value, [width, width], true)?,
                tensors.linear(&output, [width, width], true)?,
            ];
            Ok(Block {
                attention: Attention::new(matrices, self.heads),
                attention_norm: Some(tensors.layer_norm(&attention_norm, width, epsilon)?),
                feed_forward: FeedForward::new(
                    tensors.linear(&up, [neurons, width], true)?,
                    tensors.linear(&down, [width, neurons], true)?,
                    nonlinearity,
                ),
                feed_forward_norm: Some(tensors.layer_norm(&output_norm, width, epsilon)?),
            })
        };
        let blocks = blocks.map(block).collect::<Result<_>>()?;
        let norm = tensors.layer_norm(&format!("{prefix}embeddings.LayerNorm"), table_width, epsilon)?;
        let mut table = |name: &str, rows| {
            tensors.tensor(&format!("{prefix}embeddings.{name}_embeddings.weight"), &[rows, table_width])
        };
        Ok(Body {
            embedding: Embedding {
                positions: Some(table("position", self.positions)?),
                types: self.types.map(|types| table("token_type", types)).transpose()?,
                norm: Some(norm),
                ..Embedding::of_tokens(table("word", self.words)?)
            },
            blocks,
            block_of: None,
            final_norm: None,
            wiring: Wiring::PostNorm,
            numbering: Numbering::from_zero(self.positions),
            head,
            prefix,
        })
    }
}
