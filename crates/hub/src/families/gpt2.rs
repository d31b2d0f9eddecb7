//! GPT-2.

use serde_json::{Value, json};

use super::{Body, Config, Family, HeadNames, Numbering, Tensors, TiedNames, Training, head::Language};
use data::Result;
use model::{Attention, Block, Embedding, FeedForward, Wiring};

pub(super) const GPT2: Family = Family {
    model_type: "gpt2",
    class_prefix: "GPT2",
    read,
    spellings: &[
        ["hidden_size", "n_embd"],
        ["max_position_embeddings", "n_positions"],
        ["num_attention_heads", "n_head"],
        ["num_hidden_layers", "n_layer"],
    ],
    tied: TiedNames {
        prefix: "transformer.",
        table: "wte.weight",
        matrix: &["lm_head.weight"],
        bias: None,
        is_tied_by_default: true,
    },
    training: Training {
        feed_forward: "n_inner",
        dropouts: &["attn_pdrop", "embd_pdrop", "resid_pdrop"],
        scaled_by_depth: &["c_proj.weight"],
        lora_targets: &["c_attn"],
        ..Training::USUAL
    },
};

fn read(file: &Value, tensors: &mut Tensors) -> Result<Body> {
    let defaults = json!({
        "vocab_size": 50_257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
        "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
    });
    let config = Config { file, defaults };
    config.only("scale_attn_weights", true)?;
    config.only("scale_attn_by_inverse_layer_idx", false)?;
    let (width, positions, epsilon) =
        (config.size("n_embd")?, config.size("n_positions")?, config.get("layer_norm_epsilon")?);
    let (heads, neurons) = (config.divisor("n_head", width)?, config.size_or("n_inner", 4 * width)?);
    let prefix = tensors.prefix_of("wte.weight")?;
    let block = |layer: usize| {
        let name = |part: &str| format!("{prefix}h.{layer}.{part}");
        let [query, key, value] = tensors.adjacent_linears(&name("attn.c_attn"), width)?;
        let output = tensors.transposed_linear(&name("attn.c_proj"), [width, width])?;
        Ok(Block {
            attention: Attention::new([query, key, value, output], heads).with_causal_mask(),
            attention_norm: Some(tensors.layer_norm(&name("ln_1"), width, epsilon)?),
            feed_forward: FeedForward::new(
                tensors.transposed_linear(&name("mlp.c_fc"), [neurons, width])?,
                tensors.transposed_linear(&name("mlp.c_proj"), [width, neurons])?,
                config.nonlinearity("activation_function")?,
            ),
            feed_forward_norm: Some(tensors.layer_norm(&name("ln_2"), width, epsilon)?),
        })
    };
    Ok(Body {
        blocks: (0..config.layers("n_layer")?).map(block).collect::<Result<_>>()?,
        block_of: None,
        embedding: Embedding {
            positions: Some(tensors.tensor(&format!("{prefix}wpe.weight"), &[positions, width])?),
            ..Embedding::of_tokens(
                tensors.tensor(&format!("{prefix}wte.weight"), &[config.size("vocab_size")?, width])?,
            )
        },
        final_norm: Some(tensors.layer_norm(&format!("{prefix}ln_f"), width, epsilon)?),
        wiring: Wiring::PreNorm,
        numbering: Numbering::from_zero(positions),
        head: HeadNames {
            language: Language::NextToken { matrix: &["lm_head"], soft_cap: None },
            pooler: None,
            sequence: "score",
            token: "classifier",
        },
        prefix,
    })
}
