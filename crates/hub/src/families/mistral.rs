//! Mistral: a Llama with a sliding window in every layer.

use serde_json::{Value, json};

use super::{
    Body, Config, Family, Tensors,
    decoder::{self, Decoder},
    layer_types::LayerTypes,
    rotary,
};
use data::Result;

pub(super) const MISTRAL: Family = decoder::family("mistral", "Mistral", read);

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let defaults = json!({
        "vocab_size": 32_000, "hidden_size": 4096, "intermediate_size": 14_336, "num_hidden_layers": 32,
        "num_attention_heads": 32, "num_key_value_heads": 8, "hidden_act": "silu", "max_position_embeddings": 131_072,
        "rms_norm_eps": 1e-6, "rope_theta": 10_000, "sliding_window": 4096,
    });
    let config = Config { file, defaults };
    let window = config.optional("sliding_window", Config::size)?;
    let rotary = rotary::of_all_layers(&config, decoder::head_width(&config)?)?;
    // `transformers` opens a Mistral that lists its `layer_types` as a Ministral, which follows that list.
    let types = LayerTypes::read(&config, window, |_| window.is_some(), [rotary.clone(), rotary])?;
    Decoder::LLAMA.read(&config, &types, tensors)
}
