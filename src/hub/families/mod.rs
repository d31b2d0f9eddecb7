//! One small file for each family: its settings, and the names of its tensors.

mod albert;
mod bert;
mod body;
mod config;
mod distilbert;
mod encoder;
mod gpt2;
mod gpt_neox;
mod head;
mod llama;
mod rotary;

use serde_json::{Value, json};

pub(crate) use self::body::Numbering;
use self::{body::Body, config::Config, head::HeadNames};
use super::tensors::Tensors;
use crate::{
    Result,
    error::usage,
    model::{Model, Wiring},
};

type Reader = fn(&Value, &mut Tensors) -> Result<Body>;

/// By `model_type`.
const FAMILIES: [(&str, Reader); 9] = [
    ("gpt2", gpt2::read),
    ("gpt_neox", gpt_neox::read),
    ("llama", llama::read),
    ("qwen2", llama::read),
    ("bert", bert::read),
    ("roberta", bert::read_roberta),
    ("xlm-roberta", bert::read_roberta),
    ("distilbert", distilbert::read),
    ("albert", albert::read),
];

/// A model, and what its inputs and outputs mean.
pub(crate) struct Loaded {
    pub model: Model,
    pub numbering: Numbering,
    pub labels: Vec<String>,
}

/// Errors are phrases that follow `name`.
pub(crate) fn read(name: &str, file: &Value, tensors: &mut Tensors) -> Result<Loaded> {
    // The oldest files have no model_type.
    let class = file["architectures"][0].as_str().and_then(|class| class.split("For").next());
    let kind =
        file["model_type"].as_str().or(class.map(|class| class.trim_end_matches("Model"))).unwrap_or("bert");
    let (_, reader) =
        FAMILIES.iter().find(|(known, _)| kind.eq_ignore_ascii_case(known)).ok_or_else(|| {
            usage!(
                "is a `{kind}` model, which is not supported; use one of: {}",
                FAMILIES.map(|(name, _)| name).join(", ")
            )
        })?;
    let mut config = Config { file, defaults: Value::Null };
    for key in ["quantization_config", "transformers_weights", "auto_map"] {
        config.only(key, Value::Null)?;
    }
    config.only("add_cross_attention", false)?;
    config.only("pruned_heads", json!({}))?;
    let body = reader(file, tensors)?;
    let causal = body.wiring != Wiring::PostNorm;
    config.only("is_causal", causal)?;
    if !causal {
        config.only("is_decoder", false)?;
        config.only("position_embedding_type", "absolute")?;
    }

    config.defaults = json!({ "tie_word_embeddings": body.is_tied });
    let (table, width) = (&body.embedding.tokens, body.blocks[0].output.weight.size2()?.0);
    let head = head::read(&config, &body.head, tensors, &body.prefix, width, table);
    tensors.refuse_extras(&body.prefix)?;
    let model = Model {
        block_of: body.block_of.unwrap_or_else(|| (0..body.blocks.len()).collect()),
        rotary: body.rotary.map(|frequencies| frequencies.f_to_device(table.device())).transpose()?,
        head: head.map_err(|reason| format!("{name} {reason}")),
        embedding: body.embedding,
        blocks: body.blocks,
        final_norm: body.final_norm,
        heads: body.heads as usize,
        wiring: body.wiring,
        nonlinearity: body.nonlinearity,
        causal,
        injection: false,
    };
    Ok(Loaded { model, numbering: body.numbering, labels: head::labels(&config)? })
}
