//! ModernBERT: a pre-norm encoder with rotary positions, gated neurons, and a sliding window in two layers of three.

use serde_json::{Value, json};

use super::{
    Body, Config, Family, HeadNames, Numbering, Tensors, TiedNames, Training,
    head::{Language, Transform},
    layer_types::LayerTypes,
    rotary,
};
use data::Result;
use model::{Block, Embedding, FeedForward, Wiring};

const TABLE: &str = "embeddings.tok_embeddings.weight";

pub(super) const MODERNBERT: Family = Family {
    model_type: "modernbert",
    class_prefix: "ModernBert",
    read,
    spellings: &[],
    tied: TiedNames {
        prefix: "model.",
        table: TABLE,
        matrix: &["decoder.weight"],
        bias: None,
        is_tied_by_default: true,
    },
    training: Training {
        dropouts: &["attention_dropout", "embedding_dropout", "mlp_dropout", "classifier_dropout"],
        scaled_by_depth: &["Wo.weight", "head.dense.weight", "decoder.weight"],
        scaled_by_width: &["classifier.weight"],
        cutoff: Some("initializer_cutoff_factor"),
        lora_targets: &["Wqkv"],
        ..Training::USUAL
    },
};

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let defaults = json!({
        "vocab_size": 50_368, "hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 22, "num_attention_heads": 12,
        "hidden_activation": "gelu", "max_position_embeddings": 8192, "norm_eps": 1e-5, "norm_bias": false,
        "attention_bias": false, "mlp_bias": false, "decoder_bias": true, "local_attention": 128,
        "global_attn_every_n_layers": 3, "global_rope_theta": 160_000, "local_rope_theta": 10_000,
        "classifier_pooling": "cls", "classifier_bias": false, "classifier_activation": "gelu",
    });
    let config = Config { file, defaults };
    let (width, neurons, epsilon) =
        (config.size("hidden_size")?, config.size("intermediate_size")?, config.get("norm_eps")?);
    let (heads, period) =
        (config.divisor("num_attention_heads", width)?, config.size("global_attn_every_n_layers")?);
    config.only("head_dim", width / heads)?;
    let rotary =
        rotary::by_layer_type(&config, width / heads, ["global_rope_theta", "local_rope_theta"], [true; 2])?;
    // A query sees half of `local_attention` on each side. `sliding_window` is another way to give that half.
    let window = config.size_or("sliding_window", config.size("local_attention")? / 2)? + 1;
    let types = LayerTypes::read(&config, Some(window), |layer| layer as i64 % period != 0, rotary)?;
    let (attention_bias, feed_forward_bias, norm_bias) =
        (config.get("attention_bias")?, config.get("mlp_bias")?, config.get("norm_bias")?);
    let prefix = tensors.prefix_of(TABLE)?;
    let norm = |tensors: &mut Tensors, name: &str| tensors.centred_norm(name, width, epsilon, norm_bias);
    let block = |layer: usize| {
        let name = |part: &str| format!("{prefix}layers.{layer}.{part}");
        let joined = tensors.exact_linear(&name("attn.Wqkv"), [3 * width, width], attention_bias)?;
        let [query, key, value] = [0, 1, 2].map(|index| joined.outputs(index * width, width));
        let output = tensors.linear(&name("attn.Wo"), [width, width], attention_bias)?;
        let joined = tensors.exact_linear(&name("mlp.Wi"), [2 * neurons, width], feed_forward_bias)?;
        Ok(Block {
            attention: types.attention(layer, [query?, key?, value?, output], heads),
            // The first layer reads the embedding's norm.
            attention_norm: (layer > 0).then(|| norm(tensors, &name("attn_norm"))).transpose()?,
            feed_forward: FeedForward {
                gate: Some(joined.outputs(0, neurons)?),
                up: joined.outputs(neurons, neurons)?,
                down: tensors.linear(&name("mlp.Wo"), [width, neurons], feed_forward_bias)?,
                nonlinearity: config.nonlinearity("hidden_activation")?,
                output_norm: None,
            },
            feed_forward_norm: Some(norm(tensors, &name("mlp_norm"))?),
        })
    };
    let transform = Transform {
        hidden: ("head.dense", config.get("classifier_bias")?),
        nonlinearity: config.nonlinearity("classifier_activation")?,
        norm: ("head.norm", norm_bias),
        epsilon,
    };
    let reads_mean = config.get::<String>("classifier_pooling")? == "mean";
    if !reads_mean {
        config.only("classifier_pooling", "cls")?;
    }
    let language = Language::MaskedLikeClassifiers {
        transform,
        logits: ("decoder", config.get("decoder_bias")?),
        reads_mean,
    };
    Ok(Body {
        blocks: (0..config.layers("num_hidden_layers")?).map(block).collect::<Result<_>>()?,
        block_of: None,
        embedding: Embedding {
            norm: Some(norm(tensors, &format!("{prefix}embeddings.norm"))?),
            ..Embedding::of_tokens(
                tensors.tensor(&format!("{prefix}{TABLE}"), &[config.size("vocab_size")?, width])?,
            )
        },
        final_norm: Some(norm(tensors, &format!("{prefix}final_norm"))?),
        wiring: Wiring::PreNorm,
        numbering: Numbering::from_zero(config.size("max_position_embeddings")?),
        head: HeadNames { language, pooler: None, sequence: "classifier", token: "classifier" },
        prefix,
    })
}
