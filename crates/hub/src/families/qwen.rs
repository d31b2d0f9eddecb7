//! Qwen2, a Llama with biases on its queries, keys and values; and Qwen3, which has norms on its queries and keys instead.

use serde_json::{Value, json};

use super::{
    Body, Config, Family, Tensors, Training,
    decoder::{self, Decoder, QueryKeyNorm},
    layer_types::LayerTypes,
    rotary,
};
use data::Result;

pub(super) const QWEN2: Family = decoder::family("qwen2", "Qwen2", read);
pub(super) const QWEN3: Family = Family {
    training: Training { head_widths: &["head_dim"], ..decoder::TRAINING },
    ..decoder::family("qwen3", "Qwen3", read)
};

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let is_third = file["model_type"] == "qwen3";
    let defaults = json!({
        "vocab_size": 151_936, "hidden_size": 4096, "intermediate_size": 22_016, "num_hidden_layers": 32,
        "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": is_third.then_some(128), "hidden_act": "silu",
        "max_position_embeddings": 32_768, "rms_norm_eps": 1e-6, "attention_bias": false, "rope_theta": 10_000,
        "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28,
    });
    let config = Config { file, defaults };
    let (window, first_sliding) = match config.get("use_sliding_window")? {
        true => (config.optional("sliding_window", Config::size)?, config.get("max_window_layers")?),
        false => (None, 0),
    };
    let rotary = rotary::of_all_layers(&config, decoder::head_width(&config)?)?;
    let slides = |layer| window.is_some() && layer >= first_sliding;
    let types = LayerTypes::read(&config, window, slides, [rotary.clone(), rotary])?;
    let (biases, query_key_norm) = match is_third {
        true => (Decoder::attention_biases(&config)?, Some(QueryKeyNorm::EachHead)),
        false => ([true, false, false], None),
    };
    Decoder { biases, query_key_norm, ..Decoder::LLAMA }.read(&config, &types, tensors)
}
