//! BERT; and RoBERTa and XLM-R, which differ from it in their positions and heads.

use serde_json::{Value, json};

use super::{
    Body, Config, Family, HeadNames, Numbering, Tensors, TiedNames, Training, encoder::Encoder,
    head::Language,
};
use data::{Result, error::require};
use model::Nonlinearity;

pub(super) const BERT: Family = Family {
    model_type: "bert",
    class_prefix: "Bert",
    read,
    spellings: &[],
    tied: TiedNames {
        prefix: "bert.",
        table: "embeddings.word_embeddings.weight",
        matrix: &["cls.predictions.decoder.weight"],
        bias: Some(["cls.predictions.bias", "cls.predictions.decoder.bias"]),
        is_tied_by_default: true,
    },
    training: TRAINING,
};
pub(super) const ROBERTA: Family = Family {
    model_type: "roberta",
    class_prefix: "Roberta",
    read: read_roberta,
    spellings: &[],
    tied: TiedNames {
        prefix: "roberta.",
        table: "embeddings.word_embeddings.weight",
        matrix: &["lm_head.decoder.weight"],
        bias: Some(["lm_head.bias", "lm_head.decoder.bias"]),
        is_tied_by_default: true,
    },
    training: Training {
        padded_tables: &["word_embeddings.weight", "position_embeddings.weight"],
        ..TRAINING
    },
};
pub(super) const XLM_ROBERTA: Family =
    Family { model_type: "xlm-roberta", class_prefix: "XLMRoberta", ..ROBERTA };

pub(super) const TRAINING: Training = Training {
    dropouts: &["attention_probs_dropout_prob", "hidden_dropout_prob"],
    padded_tables: &["word_embeddings.weight"],
    lora_targets: &["query", "value"],
    ..Training::USUAL
};
const PARTS: [&str; 8] = [
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
];

pub(super) fn config(file: &Value) -> Config<'_> {
    let words = if file["model_type"] == "roberta" { 50_265 } else { 30_522 };
    let defaults = json!({
        "vocab_size": words, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072,
        "hidden_act": "gelu", "max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12, "pad_token_id": 1,
        "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1, "initializer_range": 0.02,
    });
    Config { file, defaults }
}

/// The sizes under BERT's keys.
pub(super) fn sizes(config: &Config<'_>) -> Result<Encoder> {
    let width = config.size("hidden_size")?;
    Ok(Encoder {
        words: config.size("vocab_size")?,
        positions: config.size("max_position_embeddings")?,
        types: Some(config.size("type_vocab_size")?),
        table_width: width,
        width,
        heads: config.divisor("num_attention_heads", width)?,
        neurons: config.size("intermediate_size")?,
        epsilon: config.get("layer_norm_eps")?,
        nonlinearity: config.nonlinearity("hidden_act")?,
    })
}

fn body(config: &Config<'_>, tensors: &mut Tensors, head: HeadNames) -> Result<Body> {
    let blocks = (0..config.layers("num_hidden_layers")?).map(|layer| format!("encoder.layer.{layer}"));
    sizes(config)?.read(tensors, blocks, PARTS, head)
}

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let config = config(file);
    let language = Language::Masked {
        hidden: "cls.predictions.transform.dense",
        nonlinearity: config.nonlinearity("hidden_act")?,
        norm: "cls.predictions.transform.LayerNorm",
        epsilon: config.get("layer_norm_eps")?,
        logits: "cls.predictions.decoder",
        bias: "cls.predictions.bias",
    };
    let pooler = Some(("{base}pooler.dense", Nonlinearity::Tanh));
    body(&config, tensors, HeadNames { language, pooler, sequence: "classifier", token: "classifier" })
}

fn read_roberta(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let config = config(file);
    let language = Language::Masked {
        hidden: "lm_head.dense",
        nonlinearity: Nonlinearity::Gelu,
        norm: "lm_head.layer_norm",
        epsilon: config.get("layer_norm_eps")?,
        logits: "lm_head.decoder",
        bias: "lm_head.bias",
    };
    let pooler = Some(("classifier.dense", Nonlinearity::Tanh));
    let body = body(
        &config,
        tensors,
        HeadNames { language, pooler, sequence: "classifier.out_proj", token: "classifier" },
    )?;
    let padding: u32 = config.get("pad_token_id")?;
    let limit = body.numbering.limit.saturating_sub(padding as usize + 1);
    require!(
        limit > 0,
        "has pad_token_id = {padding} in config.json, which leaves it no position; correct it"
    );
    Ok(Body { numbering: Numbering { limit, after_padding: Some(padding) }, ..body })
}
