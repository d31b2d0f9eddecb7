//! ALBERT. Each of a group's inner layers counts as a layer.

use serde_json::{Value, json};

use super::{
    Body, Config, Family, HeadNames, Tensors, TiedNames, Training, bert, encoder::Encoder, head::Language,
};
use data::{Result, error::require};
use model::{MAX_LAYERS, Nonlinearity, shared_block};

pub(super) const ALBERT: Family = Family {
    model_type: "albert",
    class_prefix: "Albert",
    read,
    spellings: &[],
    tied: TiedNames {
        prefix: "albert.",
        table: "embeddings.word_embeddings.weight",
        matrix: &["predictions.decoder.weight"],
        bias: Some(["predictions.bias", "predictions.decoder.bias"]),
        is_tied_by_default: true,
    },
    training: Training {
        copies: &[["embedding_size", "hidden_size"]],
        dropouts: &["attention_probs_dropout_prob", "hidden_dropout_prob", "classifier_dropout_prob"],
        ..bert::TRAINING
    },
};

/// The linear map from the embedding's width to the stream's.
pub(crate) const PROJECTION: &str = "encoder.embedding_hidden_mapping_in";
const PARTS: [&str; 8] = [
    "attention.query",
    "attention.key",
    "attention.value",
    "attention.dense",
    "attention.LayerNorm",
    "ffn",
    "ffn_output",
    "full_layer_layer_norm",
];

pub(super) fn config(file: &Value) -> Config<'_> {
    let defaults = json!({
        "vocab_size": 30_000, "embedding_size": 128, "hidden_size": 4096, "num_hidden_layers": 12, "num_hidden_groups": 1,
        "inner_group_num": 1, "num_attention_heads": 64, "intermediate_size": 16_384, "hidden_act": "gelu_new",
        "max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12, "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0, "classifier_dropout_prob": 0.1, "initializer_range": 0.02,
    });
    Config { file, defaults }
}

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let config = config(file);
    let encoder = Encoder { table_width: config.size("embedding_size")?, ..bert::sizes(&config)? };
    let (groups, inner) = (config.layers("num_hidden_groups")?, config.layers("inner_group_num")?);
    let layers = config.layers("num_hidden_layers")? * inner;
    require!(
        layers <= MAX_LAYERS,
        "has {layers} layers with its inner ones, past the limit of {MAX_LAYERS}; use a smaller model"
    );
    let language = Language::Masked {
        hidden: "predictions.dense",
        nonlinearity: encoder.nonlinearity,
        norm: "predictions.LayerNorm",
        epsilon: encoder.epsilon,
        logits: "predictions.decoder",
        bias: "predictions.bias",
    };
    let head = HeadNames {
        language,
        pooler: Some(("{base}pooler", Nonlinearity::Tanh)),
        sequence: "classifier",
        token: "classifier",
    };
    let blocks = (0..groups * inner).map(|block| {
        format!("encoder.albert_layer_groups.{}.albert_layers.{}", block / inner, block % inner)
    });
    let mut body = encoder.read(tensors, blocks, PARTS, head)?;
    let projection = format!("{}{PROJECTION}", body.prefix);
    body.embedding.projection =
        Some(tensors.exact_linear(&projection, [encoder.width, encoder.table_width], true)?);
    body.block_of = Some((0..layers).map(|layer| shared_block(layer, layers, groups, inner)).collect());
    Ok(body)
}
