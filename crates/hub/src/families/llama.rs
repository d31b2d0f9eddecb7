//! Llama, the architecture of SmolLM2; and Qwen2, which adds biases to queries, keys and values.

use serde_json::{Value, json};

use super::{
    Body, Config, Family, HeadNames, Numbering, Tensors, TiedNames, Training, head::Language, rotary,
};
use data::Result;
use model::{Attention, Block, Embedding, FeedForward, Wiring};

pub(super) const LLAMA: Family = Family {
    model_type: "llama",
    class_prefix: "Llama",
    read,
    spellings: &[],
    tied: TiedNames {
        prefix: "model.",
        table: "embed_tokens.weight",
        matrix: &["lm_head.weight"],
        bias: None,
        is_tied_by_default: false,
    },
    training: Training {
        copies: &[["num_key_value_heads", "num_attention_heads"]],
        dropouts: &["attention_dropout"],
        padded_tables: &["embed_tokens.weight"],
        lora_targets: &["q_proj", "v_proj"],
        ..Training::USUAL
    },
};
pub(super) const QWEN2: Family = Family { model_type: "qwen2", class_prefix: "Qwen2", ..LLAMA };

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let is_qwen = file["model_type"] == "qwen2";
    let (words, neurons, positions) =
        if is_qwen { (151_936, 22_016, 32_768) } else { (32_000, 11_008, 2048) };
    let mut defaults = json!({
        "vocab_size": words, "hidden_size": 4096, "intermediate_size": neurons, "num_hidden_layers": 32,
        "num_attention_heads": 32, "hidden_act": "silu", "max_position_embeddings": positions, "rms_norm_eps": 1e-6,
        "attention_bias": false, "mlp_bias": false, "rope_theta": 10_000,
    });
    // In Qwen2, only an explicit null means one key head for each query head.
    if is_qwen && file.get("num_key_value_heads").is_none() {
        defaults["num_key_value_heads"] = 32.into();
    }
    let config = Config { file, defaults };
    config.only("use_sliding_window", false)?;
    let (width, neurons, epsilon) =
        (config.size("hidden_size")?, config.size("intermediate_size")?, config.get("rms_norm_eps")?);
    let (heads, layers) = (config.size("num_attention_heads")?, config.layers("num_hidden_layers")?);
    config.only("layer_types", vec!["full_attention"; layers])?;
    let head_width = config.size_or("head_dim", width / heads)?;
    let (queries, keys) = (heads * head_width, config.divisor("num_key_value_heads", heads)? * head_width);
    let [input_bias, output_bias, feed_forward_bias] = match is_qwen {
        true => [true, false, false],
        false => [config.get("attention_bias")?, config.get("attention_bias")?, config.get("mlp_bias")?],
    };
    let rope = rotary::settings(&config, json!({ "rope_theta": config.value("rope_theta") }))?;
    [&config, &rope].iter().try_for_each(|settings| settings.only("partial_rotary_factor", 1.0))?;
    let prefix = tensors.prefix_of("embed_tokens.weight")?;
    let block = |layer: usize| {
        let name = |part: &str| format!("{prefix}layers.{layer}.{part}");
        let matrices = [
            tensors.exact_linear(&name("self_attn.q_proj"), [queries, width], input_bias)?,
            tensors.exact_linear(&name("self_attn.k_proj"), [keys, width], input_bias)?,
            tensors.linear(&name("self_attn.v_proj"), [keys, width], input_bias)?,
            tensors.linear(&name("self_attn.o_proj"), [width, queries], output_bias)?,
        ];
        Ok(Block {
            attention: Attention::new(matrices, heads).with_causal_mask(),
            attention_norm: tensors.rms_norm(&name("input_layernorm"), width, epsilon)?,
            feed_forward: FeedForward {
                gate: Some(tensors.linear(&name("mlp.gate_proj"), [neurons, width], feed_forward_bias)?),
                up: tensors.linear(&name("mlp.up_proj"), [neurons, width], feed_forward_bias)?,
                down: tensors.linear(&name("mlp.down_proj"), [width, neurons], feed_forward_bias)?,
                nonlinearity: config.nonlinearity("hidden_act")?,
            },
            feed_forward_norm: tensors.rms_norm(&name("post_attention_layernorm"), width, epsilon)?,
        })
    };
    Ok(Body {
        blocks: (0..layers).map(block).collect::<Result<_>>()?,
        block_of: None,
        embedding: Embedding::of_tokens(
            tensors.tensor(&format!("{prefix}embed_tokens.weight"), &[config.size("vocab_size")?, width])?,
        ),
        final_norm: Some(tensors.rms_norm(&format!("{prefix}norm"), width, epsilon)?),
        wiring: Wiring::PreNorm,
        rotary: Some(rotary::frequencies(&config, &rope, head_width)?),
        numbering: Numbering::from_zero(config.size("max_position_embeddings")?),
        head: HeadNames {
            language: Language::NextToken(&["lm_head"]),
            pooler: None,
            sequence: "score",
            token: "score",
        },
        prefix,
    })
}
