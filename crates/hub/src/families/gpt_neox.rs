//! GPT-NeoX, the architecture of Pythia.

use serde_json::{Value, json};

use super::{
    Body, Config, Family, HeadNames, Numbering, Tensors, TiedNames, Training, head::Language, rotary,
};
use data::{Result, error::require};
use model::{Attention, Block, Embedding, FeedForward, Wiring};

pub(super) const GPT_NEOX: Family = Family {
    model_type: "gpt_neox",
    class_prefix: "GPTNeoX",
    read,
    spellings: &[],
    tied: TiedNames {
        prefix: "gpt_neox.",
        table: "embed_in.weight",
        matrix: &["embed_out.weight", "lm_head.weight"],
        bias: None,
        is_tied_by_default: false,
    },
    training: Training {
        dropouts: &["attention_dropout", "hidden_dropout"],
        lora_targets: &["query_key_value"],
        ..Training::USUAL
    },
};

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let defaults = json!({
        "vocab_size": 50_432, "hidden_size": 6144, "num_hidden_layers": 44, "num_attention_heads": 64,
        "intermediate_size": 24_576, "hidden_act": "gelu", "max_position_embeddings": 2048, "layer_norm_eps": 1e-5,
        "use_parallel_residual": true, "attention_bias": true, "rotary_emb_base": 10_000, "rotary_pct": 0.25,
    });
    let config = Config { file, defaults };
    let (width, neurons, epsilon) =
        (config.size("hidden_size")?, config.size("intermediate_size")?, config.get("layer_norm_eps")?);
    let (heads, has_bias) = (config.divisor("num_attention_heads", width)?, config.get("attention_bias")?);
    let older = json!({ "rope_theta": config.value("rotary_emb_base"), "partial_rotary_factor": config.value("rotary_pct") });
    let rope = rotary::settings(&config, older)?;
    let share = rope.get::<f64>("partial_rotary_factor")?;
    // `head_dim` changes how many features are rotated, though not the width of a head.
    let rotated = (config.size_or("head_dim", width / heads)? as f64 * share) as i64;
    require!(
        rotated <= width / heads,
        "rotates {rotated} features of each head, which has only {}; correct config.json",
        width / heads
    );
    let rotary = Some(rotary::read(&config, &rope, rotated)?);
    let prefix = tensors.prefix_of("embed_in.weight")?;
    let block = |layer: usize| {
        let name = |part: &str| format!("{prefix}layers.{layer}.{part}");
        let [query, key, value] =
            tensors.interleaved_linears(&name("attention.query_key_value"), width, heads, has_bias)?;
        let output = tensors.linear(&name("attention.dense"), [width, width], has_bias)?;
        Ok(Block {
            attention: Attention {
                rotary: rotary.clone(),
                ..Attention::new([query, key, value, output], heads).with_causal_mask()
            },
            attention_norm: Some(tensors.layer_norm(&name("input_layernorm"), width, epsilon)?),
            feed_forward: FeedForward::new(
                tensors.linear(&name("mlp.dense_h_to_4h"), [neurons, width], true)?,
                tensors.linear(&name("mlp.dense_4h_to_h"), [width, neurons], true)?,
                config.nonlinearity("hidden_act")?,
            ),
            feed_forward_norm: Some(tensors.layer_norm(&name("post_attention_layernorm"), width, epsilon)?),
        })
    };
    let language = Language::NextToken { matrix: &["embed_out", "lm_head"], soft_cap: None };
    Ok(Body {
        blocks: (0..config.layers("num_hidden_layers")?).map(block).collect::<Result<_>>()?,
        block_of: None,
        embedding: Embedding::of_tokens(
            tensors.tensor(&format!("{prefix}embed_in.weight"), &[config.size("vocab_size")?, width])?,
        ),
        final_norm: Some(tensors.layer_norm(&format!("{prefix}final_layer_norm"), width, epsilon)?),
        wiring: if config.get("use_parallel_residual")? { Wiring::Parallel } else { Wiring::PreNorm },
        numbering: Numbering::from_zero(config.size("max_position_embeddings")?),
        head: HeadNames { language, pooler: None, sequence: "score", token: "classifier" },
        prefix,
    })
}
