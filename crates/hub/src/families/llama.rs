//! Llama, the architecture of SmolLM2 too.

use serde_json::{Value, json};

use super::{
    Body, Config, Family, Tensors,
    decoder::{self, Decoder},
    layer_types::LayerTypes,
    rotary,
};
use data::Result;

pub(super) const LLAMA: Family = decoder::family("llama", "Llama", read);

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let defaults = json!({
        "vocab_size": 32_000, "hidden_size": 4096, "intermediate_size": 11_008, "num_hidden_layers": 32,
        "num_attention_heads": 32, "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
        "attention_bias": false, "mlp_bias": false, "rope_theta": 10_000,
    });
    let config = Config { file, defaults };
    config.only("use_sliding_window", false)?;
    let types = LayerTypes::full(&config, rotary::of_all_layers(&config, decoder::head_width(&config)?)?)?;
    let biases = [config.get("attention_bias")?, config.get("attention_bias")?, config.get("mlp_bias")?];
    Decoder { biases, ..Decoder::LLAMA }.read(&config, &types, tensors)
}
