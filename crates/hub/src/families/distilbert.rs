//! DistilBERT: a BERT with other names, and no token types.

use serde_json::{Value, json};

use super::{
    Body, Config, Family, HeadNames, Tensors, TiedNames, Training, encoder::Encoder, head::Language,
};
use data::Result;
use model::Nonlinearity;

pub(super) const DISTILBERT: Family = Family {
    model_type: "distilbert",
    class_prefix: "DistilBert",
    read,
    spellings: &[
        ["hidden_size", "dim"],
        ["num_attention_heads", "n_heads"],
        ["num_hidden_layers", "n_layers"],
    ],
    tied: TiedNames {
        prefix: "distilbert.",
        table: "embeddings.word_embeddings.weight",
        matrix: &["vocab_projector.weight"],
        bias: None,
        is_tied_by_default: true,
    },
    training: Training {
        feed_forward: "hidden_dim",
        dropouts: &["attention_dropout", "dropout", "seq_classif_dropout"],
        padded_tables: &["word_embeddings.weight"],
        lora_targets: &["q_lin", "v_lin"],
        ..Training::USUAL
    },
};

const PARTS: [&str; 8] = [
    "attention.q_lin",
    "attention.k_lin",
    "attention.v_lin",
    "attention.out_lin",
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.lin2",
    "output_layer_norm",
];
const EPSILON: f64 = 1e-12;

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let defaults = json!({
        "vocab_size": 30_522, "max_position_embeddings": 512, "n_layers": 6, "n_heads": 12, "dim": 768, "hidden_dim": 3072,
        "activation": "gelu",
    });
    let config = Config { file, defaults };
    let (width, nonlinearity) = (config.size("dim")?, config.nonlinearity("activation")?);
    let encoder = Encoder {
        words: config.size("vocab_size")?,
        positions: config.size("max_position_embeddings")?,
        types: None,
        table_width: width,
        width,
        heads: config.divisor("n_heads", width)?,
        neurons: config.size("hidden_dim")?,
        epsilon: EPSILON,
        nonlinearity,
    };
    let language = Language::Masked {
        hidden: "vocab_transform",
        nonlinearity,
        norm: "vocab_layer_norm",
        epsilon: EPSILON,
        logits: "vocab_projector",
        bias: "vocab_projector.bias",
    };
    let head = HeadNames {
        language,
        pooler: Some(("pre_classifier", Nonlinearity::Relu)),
        sequence: "classifier",
        token: "classifier",
    };
    encoder.read(
        tensors,
        (0..config.layers("n_layers")?).map(|layer| format!("transformer.layer.{layer}")),
        PARTS,
        head,
    )
}
