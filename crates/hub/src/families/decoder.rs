//! What Llama and the families that descend from it share: RMSNorm, rotary positions, grouped keys and gated neurons.

use serde_json::Value;

use super::{
    Body, Config, Family, HeadNames, Numbering, Tensors, TiedNames, Training, head::Language,
    layer_types::LayerTypes,
};
use data::Result;
use model::{Attention, Block, Embedding, FeedForward, Norm, Wiring};

pub(super) const TRAINING: Training = Training {
    copies: &[["num_key_value_heads", "num_attention_heads"]],
    dropouts: &["attention_dropout"],
    padded_tables: &["embed_tokens.weight"],
    lora_targets: &["q_proj", "v_proj"],
    ..Training::USUAL
};
pub(super) const TIED: TiedNames = TiedNames {
    prefix: "model.",
    table: "embed_tokens.weight",
    matrix: &["lm_head.weight"],
    bias: None,
    is_tied_by_default: false,
};

/// A family with Llama's names for its tensors.
pub(super) const fn family(
    model_type: &'static str,
    class_prefix: &'static str,
    read: fn(&Value, &mut Tensors) -> Result<Body>,
) -> Family {
    Family { model_type, class_prefix, read, spellings: &[], tied: TIED, training: TRAINING }
}

/// Where a family has norms on its queries and keys.
#[derive(Clone, Copy)]
pub(super) enum QueryKeyNorm {
    EachHead,
    AllHeads,
}

/// The points in which these families differ.
pub(super) struct Decoder {
    pub activation_key: &'static str,
    /// On queries, keys and values; on attention's output; and in the feed-forward block.
    pub biases: [bool; 3],
    /// The names of the norms before attention and before the feed-forward block.
    pub input_norms: Option<[&'static str; 2]>,
    /// The names of the norms on those two sublayers' outputs.
    pub output_norms: Option<[&'static str; 2]>,
    pub query_key_norm: Option<QueryKeyNorm>,
    /// See [`Norm::adds_one`].
    pub norms_add_one: bool,
}

pub(super) fn head_width(config: &Config<'_>) -> Result<i64> {
    config.size_or("head_dim", config.size("hidden_size")? / config.size("num_attention_heads")?)
}

impl Decoder {
    pub const LLAMA: Self = Self {
        activation_key: "hidden_act",
        biases: [false; 3],
        input_norms: Some(["input_layernorm", "post_attention_layernorm"]),
        output_norms: None,
        query_key_norm: None,
        norms_add_one: false,
    };

    /// The biases that the key `attention_bias` asks for.
    pub fn attention_biases(config: &Config<'_>) -> Result<[bool; 3]> {
        config.get("attention_bias").map(|has_bias| [has_bias, has_bias, false])
    }

    pub fn read(&self, config: &Config<'_>, types: &LayerTypes, tensors: &mut Tensors) -> Result<Body> {
        let (width, neurons, epsilon) =
            (config.size("hidden_size")?, config.size("intermediate_size")?, config.get("rms_norm_eps")?);
        let (heads, head_width) = (config.size("num_attention_heads")?, head_width(config)?);
        let (queries, keys) =
            (heads * head_width, config.divisor("num_key_value_heads", heads)? * head_width);
        let ([input_bias, output_bias, feed_forward_bias], prefix) =
            (self.biases, tensors.prefix_of(TIED.table)?);
        let norm = |tensors: &mut Tensors, name: &str, width| {
            tensors.rms_norm(name, width, epsilon).map(|norm| Norm { adds_one: self.norms_add_one, ..norm })
        };
        let query_key_norms = self.query_key_norm.map(|_| ["self_attn.q_norm", "self_attn.k_norm"]);
        let query_key_widths = match self.query_key_norm {
            Some(QueryKeyNorm::AllHeads) => [queries, keys],
            _ => [head_width; 2],
        };
        let block = |layer: usize| {
            let name = |part: &str| format!("{prefix}layers.{layer}.{part}");
            let mut two_norms = |names: Option<[&str; 2]>, widths: [i64; 2]| -> Result<[Option<Norm>; 2]> {
                let mut one = |index: usize| {
                    names.map(|names| norm(tensors, &name(names[index]), widths[index])).transpose()
                };
                Ok([one(0)?, one(1)?])
            };
            let [attention_norm, feed_forward_norm] = two_norms(self.input_norms, [width; 2])?;
            let [output_norm, last_norm] = two_norms(self.output_norms, [width; 2])?;
            let [query_norm, key_norm] = two_norms(query_key_norms, query_key_widths)?;
            let matrices = [
                tensors.exact_linear(&name("self_attn.q_proj"), [queries, width], input_bias)?,
                tensors.exact_linear(&name("self_attn.k_proj"), [keys, width], input_bias)?,
                tensors.linear(&name("self_attn.v_proj"), [keys, width], input_bias)?,
                tensors.linear(&name("self_attn.o_proj"), [width, queries], output_bias)?,
            ];
            let attention = types.attention(layer, matrices, heads).with_causal_mask();
            Ok(Block {
                attention: Attention { query_norm, key_norm, output_norm, ..attention },
                attention_norm,
                feed_forward: FeedForward {
                    gate: Some(tensors.linear(
                        &name("mlp.gate_proj"),
                        [neurons, width],
                        feed_forward_bias,
                    )?),
                    up: tensors.linear(&name("mlp.up_proj"), [neurons, width], feed_forward_bias)?,
                    down: tensors.linear(&name("mlp.down_proj"), [width, neurons], feed_forward_bias)?,
                    nonlinearity: config.nonlinearity(self.activation_key)?,
                    output_norm: last_norm,
                },
                feed_forward_norm,
            })
        };
        Ok(Body {
            blocks: (0..config.layers("num_hidden_layers")?).map(block).collect::<Result<_>>()?,
            block_of: None,
            embedding: Embedding::of_tokens(
                tensors
                    .tensor(&format!("{prefix}embed_tokens.weight"), &[config.size("vocab_size")?, width])?,
            ),
            final_norm: Some(norm(tensors, &format!("{prefix}norm"), width)?),
            wiring: Wiring::PreNorm,
            numbering: Numbering::from_zero(config.size("max_position_embeddings")?),
            head: HeadNames {
                language: Language::NextToken { matrix: &["lm_head"], soft_cap: None },
                pooler: None,
                sequence: "score",
                token: "score",
            },
            prefix,
        })
    }
}
