//! OLMo 2: norms on each sublayer's output in place of those on its input, and on the queries and keys of all heads together.

use serde_json::{Value, json};

use super::{
    Body, Config, Family, Tensors,
    decoder::{self, Decoder, QueryKeyNorm},
    layer_types::LayerTypes,
    rotary,
};
use data::Result;

pub(super) const OLMO2: Family = decoder::family("olmo2", "Olmo2", read);

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let defaults = json!({
        "vocab_size": 50_304, "hidden_size": 4096, "intermediate_size": 11_008, "num_hidden_layers": 32,
        "num_attention_heads": 32, "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-5,
        "attention_bias": false, "rope_theta": 10_000,
    });
    let config = Config { file, defaults };
    let types = LayerTypes::full(&config, rotary::of_all_layers(&config, decoder::head_width(&config)?)?)?;
    let decoder = Decoder {
        biases: Decoder::attention_biases(&config)?,
        input_norms: None,
        output_norms: Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
        query_key_norm: Some(QueryKeyNorm::AllHeads),
        ..Decoder::LLAMA
    };
    decoder.read(&config, &types, tensors)
}
