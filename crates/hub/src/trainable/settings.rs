//! Reading and writing the `config.json` of a BERT or an ALBERT.

use serde_json::{Value, json};

use crate::families;
use data::{
    Result,
    error::{require, usage},
};
use model::{Activation, Arch, ModelConfig, Shape};

/// The encoder's sizes, with no classes, and the number of token types.
pub fn read_shape(file: &Value) -> Result<(Shape, usize)> {
    let (arch, config) = families::trainable_config(file)?;
    let (count, number) = (|key| config.get::<usize>(key), |key| config.get::<f64>(key));
    let activation = match config.get::<String>("hidden_act")?.as_str() {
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
        groups: 1,
        group_blocks: 1,
        embedding_width: 0,
        pre_norm: false,
        injection: false,
        causal: false,
        stream_noise: 0.0,
        score_noise: 0.0,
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
pub fn token_labels(file: &Value) -> Result<Option<Vec<String>>> {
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
