//! One small file for each family: its settings, and the names of its tensors.

mod albert;
mod bert;
mod body;
mod config;
mod decoder;
mod distilbert;
mod encoder;
mod gemma;
mod gpt2;
mod gpt_neox;
mod head;
mod layer_types;
mod llama;
mod mistral;
mod modernbert;
mod multimodal;
mod olmo2;
mod qwen;
mod rotary;
mod ties;
mod training;

use serde_json::{Value, json};

pub use self::body::Numbering;
pub(crate) use self::{
    albert::PROJECTION as ALBERT_PROJECTION,
    multimodal::{is_multimodal, keep_text_model, text_config},
    ties::Ties,
    training::{SHARED_LAYERS, Training, class_name, fresh, model_types, share_layers, training, usual_key},
};
use self::{body::Body, config::Config, head::HeadNames, ties::TiedNames};
use super::tensors::Tensors;
use data::{
    Result,
    error::{require, usage},
};
use model::{Arch, Block, Model};

/// What is known of a family before any model of it is read.
struct Family {
    model_type: &'static str,
    /// The prefix of the family's class names in `transformers`.
    class_prefix: &'static str,
    read: fn(&Value, &mut Tensors) -> Result<Body>,
    /// Other spellings of its settings, each with the usual one. As in `transformers`, the other spelling wins.
    spellings: &'static [[&'static str; 2]],
    tied: TiedNames,
    training: Training,
}

const FAMILIES: [&Family; 15] = [
    &gpt2::GPT2,
    &gpt_neox::GPT_NEOX,
    &llama::LLAMA,
    &mistral::MISTRAL,
    &qwen::QWEN2,
    &qwen::QWEN3,
    &gemma::GEMMA2,
    &gemma::GEMMA3,
    &olmo2::OLMO2,
    &bert::BERT,
    &bert::ROBERTA,
    &bert::XLM_ROBERTA,
    &distilbert::DISTILBERT,
    &albert::ALBERT,
    &modernbert::MODERNBERT,
];

/// A model, and what its inputs and outputs mean.
pub struct Loaded {
    pub model: Model,
    pub numbering: Numbering,
    pub labels: Vec<String>,
}

fn model_type(file: &Value) -> &str {
    // The oldest files have no model_type.
    let class = file["architectures"][0].as_str().and_then(|class| class.split("For").next());
    file["model_type"].as_str().or(class.map(|class| class.trim_end_matches("Model"))).unwrap_or("bert")
}

fn family_of(file: &Value) -> Result<&'static Family> {
    require!(file.is_object(), "has a config.json that holds no settings; save the model again");
    let kind = model_type(file);
    FAMILIES.into_iter().find(|family| kind.eq_ignore_ascii_case(family.model_type)).ok_or_else(|| {
        usage!(
            "is a `{kind}` model, which is not supported; use one of: {}",
            FAMILIES.map(|family| family.model_type).join(", ")
        )
    })
}

pub(super) fn class_prefix(file: &Value) -> Result<&'static str> {
    Ok(family_of(file)?.class_prefix)
}

/// The architecture and settings of a BERT or an ALBERT, with that family's defaults for missing keys.
pub fn trainable_config(file: &Value) -> Result<(Arch, Config<'_>)> {
    let kind = model_type(file);
    let arch = kind.parse().map_err(|_| {
        usage!(
            "is a `{kind}` model, and only a BERT or an ALBERT can be imported; other families need no import, so give \
             this one to --ckpt as a folder or as hf:NAME"
        )
    })?;
    check_encoder_settings(file)?;
    Ok(match arch {
        Arch::Bert => (arch, bert::config(file)),
        Arch::Albert => (arch, albert::config(file)),
    })
}

/// A classifier's classes.
pub fn labels(file: &Value) -> Result<Vec<String>> {
    head::labels(&Config { file, defaults: Value::Null })
}

/// Refuses the settings that no family implements.
fn check_common_settings(file: &Value) -> Result<()> {
    let config = Config { file, defaults: Value::Null };
    for key in ["quantization_config", "transformers_weights", "auto_map", "configuration_files"] {
        config.only(key, Value::Null)?;
    }
    config.only("add_cross_attention", false)?;
    config.only("per_layer_config", json!({}))?;
    config.only("pruned_heads", json!({}))
}

/// Refuses the settings that no encoder implements.
fn check_encoder_settings(file: &Value) -> Result<()> {
    check_common_settings(file)?;
    let config = Config { file, defaults: Value::Null };
    config.only("is_causal", false)?;
    config.only("is_decoder", false)?;
    config.only("position_embedding_type", "absolute")
}

/// Reads a model of any family. Errors are phrases that follow `name`.
pub fn read(name: &str, file: &Value, tensors: &mut Tensors) -> Result<Loaded> {
    let (family, mut file) = (family_of(file)?, file.clone());
    file["model_type"] = family.model_type.into();
    for [other, usual] in family.spellings {
        if let Some(value) = file.get(other) {
            file[usual] = value.clone();
        }
    }
    check_common_settings(&file)?;
    let config =
        Config { file: &file, defaults: json!({ "tie_word_embeddings": family.tied.is_tied_by_default }) };
    let mut body = (family.read)(&file, tensors)?;
    if file[SHARED_LAYERS] == true && body.block_of.is_none() {
        let settings = |Block { attention, attention_norm, .. }: &Block| {
            (attention.window, attention.rotary.clone(), attention_norm.is_some())
        };
        require!(
            body.blocks.iter().all(|block| settings(block) == settings(&body.blocks[0])),
            "has layers that differ in their windows, rotary bases or norms, so they cannot be shared; leave \
             shared_layers out, or give all layers of a decoder one type in layer_types"
        );
        body.block_of = Some(vec![0; body.blocks.len()]);
        body.blocks.truncate(1);
    }
    match body.blocks[0].attention.causal {
        true => config.only("is_causal", true)?,
        false => check_encoder_settings(&file)?,
    }

    let (table, width) = (&body.embedding.tokens, body.blocks[0].attention.output.weight.size2()?.0);
    let head = head::read(&config, &body.head, tensors, &body.prefix, width, table);
    tensors.refuse_extras(&body.prefix)?;
    let model = Model {
        block_of: body.block_of.unwrap_or_else(|| (0..body.blocks.len()).collect()),
        head: head.map_err(|reason| format!("{name} {reason}")),
        embedding: body.embedding,
        blocks: body.blocks,
        final_norm: body.final_norm,
        wiring: body.wiring,
        injection: false,
        intervention: None,
    };
    Ok(Loaded { model, numbering: body.numbering, labels: head::labels(&config)? })
}
