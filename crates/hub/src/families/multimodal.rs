//! The text model within a multimodal Gemma 3. It opens, trains and is saved as a text model; the vision tower is never read.

use serde_json::{Value, json};

use super::{Tensors, gemma::GEMMA3};
use crate::origin::HAS_ADAPTER;

/// The keys of the outer config that hold for the text model too.
const OUTER_KEYS: [&str; 10] = [
    "auto_map",
    "configuration_files",
    "eos_token_id",
    "id2label",
    "label2id",
    "num_labels",
    "problem_type",
    "quantization_config",
    "transformers_weights",
    HAS_ADAPTER,
];
const VISION: [&str; 2] = ["vision_tower", "multi_modal_projector"];
/// What the text model's names have begun with in the versions of `transformers`, and what takes the place of each.
const PREFIXES: [[&str; 2]; 4] = [
    ["model.language_model.model.", "model."],
    ["model.language_model.", "model."],
    ["language_model.model.", "model."],
    ["language_model.lm_head.", "lm_head."],
];

pub fn is_multimodal(file: &Value) -> bool {
    file["model_type"] == "gemma3"
}

/// The config of a multimodal model's text model. Any other config is returned as it is.
pub fn text_config(file: Value) -> Value {
    if !is_multimodal(&file) {
        return file;
    }
    let mut text = Value::Object(file["text_config"].as_object().cloned().unwrap_or_default());
    OUTER_KEYS.into_iter().filter(|key| !file[key].is_null()).for_each(|key| text[key] = file[key].clone());
    text["model_type"] = GEMMA3.model_type.into();
    text["tie_word_embeddings"] = file["tie_word_embeddings"].as_bool().unwrap_or(true).into();
    // The multimodal class does not cap its logits.
    text["final_logit_softcapping"] = Value::Null;
    if text.get("pad_token_id").is_none() {
        text["pad_token_id"] = 0.into();
    }
    text["architectures"] = match file["architectures"][0].as_str() {
        None | Some("Gemma3ForConditionalGeneration") => json!(["Gemma3ForCausalLM"]),
        Some(class) => json!([class.replacen("Gemma3", "Gemma3Text", 1)]),
    };
    text
}

/// Drops the vision tower from a Gemma 3's or its adapter's tensors, and names the rest as a text model does. `outer`
/// stands before every name.
pub fn keep_text_model(config: &Value, tensors: &mut Tensors, outer: &str) {
    if config["model_type"] != GEMMA3.model_type {
        return;
    }
    let is_vision = |name: &&str| name.split('.').any(|part| VISION.contains(&part));
    Vec::from_iter(tensors.names().filter(is_vision).map(String::from))
        .iter()
        .for_each(|name| tensors.remove(name));
    tensors.rename(|name| {
        let name = name.strip_prefix(outer)?;
        PREFIXES.iter().find_map(|[old, new]| Some(format!("{outer}{new}{}", name.strip_prefix(old)?)))
    });
}
