//! `config.json`, both ways.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::lego::config::Config;
use data::{
    Result,
    error::{require, usage},
};
use hub::families;
use model::{Activation, Arch, ModelConfig, Shape};

/// What `transformers` takes for a key that a file leaves out.
fn defaults(arch: Arch) -> Value {
    let (width, heads, hidden, activation, dropout, words) = match arch {
        Arch::Bert => (768, 12, 3072, "gelu", 0.1, 30_522),
        Arch::Albert => (4096, 64, 16_384, "gelu_new", 0.0, 30_000),
    };
    json!({
        "hidden_size": width, "num_attention_heads": heads, "intermediate_size": hidden, "hidden_act": activation,
        "hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout, "vocab_size": words,
        "num_hidden_layers": 12, "max_position_embeddings": 512, "layer_norm_eps": 1e-12, "initializer_range": 0.02,
        "embedding_size": 128, "num_hidden_groups": 1, "inner_group_num": 1, "classifier_dropout_prob": 0.1,
        "type_vocab_size": 2,
    })
}

fn arch(file: &Value) -> Result<Arch> {
    // The oldest files have no model_type.
    let class = file["architectures"][0].as_str().and_then(|class| class.split("For").next());
    let kind =
        file["model_type"].as_str().or(class.map(|class| class.trim_end_matches("Model"))).unwrap_or("bert");
    kind.parse()
        .map_err(|_| usage!("is a `{kind}` model, and only a BERT or an ALBERT can be imported; other families need no import, so give this one to --ckpt as a folder or as hf:NAME"))
}

fn get<T: DeserializeOwned>(file: &Value, arch: Arch, key: &str) -> Result<T> {
    let value = if file[key].is_null() { defaults(arch)[key].take() } else { file[key].clone() };
    serde_json::from_value(value)
        .map_err(|error| usage!("has a wrong {key} in config.json ({error}); correct it"))
}

/// The encoder's sizes, with no classes, and the number of token types.
pub(super) fn read(file: &Value) -> Result<(Shape, usize)> {
    let arch = arch(file)?;
    families::check_encoder_settings(file)?;
    let (count, number) = (|key| get::<usize>(file, arch, key), |key| get::<f64>(file, arch, key));
    let activation = match get::<String>(file, arch, "hidden_act")?.as_str() {
        "gelu" | "gelu_python" => Activation::Gelu,
        "gelu_new" | "gelu_pytorch_tanh" => Activation::GeluNew,
        other => {
            return Err(usage!(
                "has hidden_act `{other}`, which is not supported; only gelu and gelu_new are"
            ));
        }
    };
    let dropout = number("hidden_dropout_prob")?;
    let mut model = ModelConfig {
        arch,
        layers: count("num_hidden_layers")?,
        heads: count("num_attention_heads")?,
        width: count("hidden_size")?,
        feed_forward: count("intermediate_size")?,
        activation,
        dropout,
        attention_dropout: number("attention_probs_dropout_prob")?,
        classifier_dropout: file["classifier_dropout"].as_f64().unwrap_or(dropout),
        init_std: number("initializer_range")?,
        norm_eps: number("layer_norm_eps")?,
        ..Config::default().model
    };
    if arch == Arch::Albert {
        (model.groups, model.group_blocks) = (count("num_hidden_groups")?, count("inner_group_num")?);
        (model.embedding_width, model.classifier_dropout) =
            (count("embedding_size")?, number("classifier_dropout_prob")?);
        model.layers = model.layers.saturating_mul(model.group_blocks);
    }
    let shape = Shape {
        model,
        vocabulary: count("vocab_size")?,
        positions: count("max_position_embeddings")?,
        classes: 0,
    };
    shape.check().map_err(|error| usage!("has a config.json that is out of range: {error}"))?;
    let types = count("type_vocab_size")?;
    require!(
        shape.positions.min(shape.vocabulary).min(types) > 0,
        "has an empty embedding table in config.json; correct it"
    );
    Ok((shape, types))
}

/// The names of a token classifier's classes; `None` for a model with another head, or none.
pub(super) fn labels(file: &Value) -> Result<Option<Vec<String>>> {
    let mut classes = file["architectures"].as_array().into_iter().flatten().filter_map(Value::as_str);
    classes.any(|class| class.ends_with("ForTokenClassification")).then(|| families::labels(file)).transpose()
}

pub(super) fn write(shape: &Shape, classes: &[String]) -> Value {
    let model = &shape.model;
    let mut file = json!({
        "model_type": model.arch, "vocab_size": shape.vocabulary, "max_position_embeddings": shape.positions,
        "type_vocab_size": 2, "pad_token_id": 0, "hidden_size": model.width,
        "num_hidden_layers": model.layers / model.group_blocks, "num_attention_heads": model.heads,
        "intermediate_size": model.feed_forward, "hidden_act": model.activation, "hidden_dropout_prob": model.dropout,
        "attention_probs_dropout_prob": model.attention_dropout, "layer_norm_eps": model.norm_eps,
        "initializer_range": model.init_std,
        "id2label": Value::from_iter(classes.iter().enumerate().map(|(id, name)| (id.to_string(), name.as_str()))),
        "label2id": Value::from_iter(classes.iter().enumerate().map(|(id, name)| (name, id))),
    });
    let own = match model.arch {
        Arch::Bert => {
            json!({ "architectures": ["BertForTokenClassification"], "classifier_dropout": model.classifier_dropout })
        }
        Arch::Albert => json!({
            "architectures": ["AlbertForTokenClassification"], "classifier_dropout_prob": model.classifier_dropout,
            "embedding_size": model.table_width(), "num_hidden_groups": model.groups, "inner_group_num": model.group_blocks,
        }),
    };
    own.as_object().into_iter().flatten().for_each(|(key, value)| file[key] = value.clone());
    file
}
