//! Gemma 2 and the text model of Gemma 3: a scaled embedding, norms on both sides of each sublayer, and sliding windows in
//! some layers. Gemma 2 caps its scores and logits. Gemma 3 has norms on queries and keys, and two rotary bases.

use serde_json::{Value, json};

use super::{
    Body, Config, Family, Tensors, TiedNames, Training,
    decoder::{self, Decoder, QueryKeyNorm},
    head::Language,
    layer_types::LayerTypes,
    rotary,
};
use data::Result;

pub(super) const GEMMA2: Family = Family {
    tied: TiedNames { is_tied_by_default: true, ..decoder::TIED },
    training: Training {
        head_widths: &["head_dim", "query_pre_attn_scalar"],
        norm_weight: 0.0,
        ..decoder::TRAINING
    },
    ..decoder::family("gemma2", "Gemma2", read)
};
pub(super) const GEMMA3: Family = Family { model_type: "gemma3_text", class_prefix: "Gemma3", ..GEMMA2 };

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let is_second = file["model_type"] == GEMMA2.model_type;
    let (words, positions, base) = if is_second { (256_000, 8192, 1e4) } else { (262_208, 131_072, 1e6) };
    let defaults = json!({
        "vocab_size": words, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
        "max_position_embeddings": positions, "rms_norm_eps": 1e-6, "attention_bias": false, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "sliding_window_pattern": 6, "rope_theta": base, "rope_local_base_freq": 1e4,
        "attn_logit_softcapping": is_second.then_some(50), "final_logit_softcapping": is_second.then_some(30),
    });
    let config = Config { file, defaults };
    config.only("use_bidirectional_attention", false)?;
    let head_width = decoder::head_width(&config)?;
    let (period, rotary, score_cap) = if is_second {
        let rotary = rotary::of_all_layers(&config, head_width)?;
        (2, [rotary.clone(), rotary], config.optional("attn_logit_softcapping", Config::positive)?)
    } else {
        let rotary = rotary::by_layer_type(
            &config,
            head_width,
            ["rope_theta", "rope_local_base_freq"],
            [true, false],
        )?;
        // `transformers` reads Gemma 3's cap on scores, and never applies it.
        config.only("attn_logit_softcapping", Value::Null)?;
        (config.size("sliding_window_pattern")? as usize, rotary, None)
    };
    let window = config.optional("sliding_window", Config::size)?;
    let types = LayerTypes::read(&config, window, |layer| !(layer + 1).is_multiple_of(period), rotary)?;
    let decoder = Decoder {
        activation_key: "hidden_activation",
        biases: Decoder::attention_biases(&config)?,
        input_norms: Some(["input_layernorm", "pre_feedforward_layernorm"]),
        output_norms: Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
        query_key_norm: (!is_second).then_some(QueryKeyNorm::EachHead),
        norms_add_one: true,
    };
    let (mut body, scale) =
        (decoder.read(&config, &types, tensors)?, config.positive("query_pre_attn_scalar")?.powf(-0.5));
    for block in &mut body.blocks {
        (block.attention.scale, block.attention.soft_cap) = (scale, score_cap);
    }
    body.embedding.scale = (config.size("hidden_size")? as f64).sqrt();
    let soft_cap = config.optional("final_logit_softcapping", Config::positive)?;
    body.head.language = Language::NextToken { matrix: &["lm_head"], soft_cap };
    Ok(body)
}
