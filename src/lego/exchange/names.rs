//! What `transformers` calls each of our parameters.

use model::{Arch, ModelConfig};

/// Ours, BERT's and ALBERT's.
const BLOCK: [[&str; 3]; 8] = [
    ["query", "attention.self.query", "attention.query"],
    ["key", "attention.self.key", "attention.key"],
    ["value", "attention.self.value", "attention.value"],
    ["output", "attention.output.dense", "attention.dense"],
    ["attention_norm", "attention.output.LayerNorm", "attention.LayerNorm"],
    ["up", "intermediate.dense", "ffn"],
    ["down", "output.dense", "ffn_output"],
    ["output_norm", "output.LayerNorm", "full_layer_layer_norm"],
];

pub(super) const WORDS: &str = "embeddings.word_embeddings.weight";
pub(super) const TOKEN_TYPES: &str = "embeddings.token_type_embeddings.weight";
pub(super) const PROJECTION: &str = "encoder.embedding_hidden_mapping_in";

/// The name within the base model; `None` for the head, which stands outside it.
pub(super) fn theirs(ours: &str, model: &ModelConfig) -> Option<String> {
    let (module, kind) = ours.rsplit_once('.')?;
    let module = match module.split_once('.')? {
        ("embedding", "tokens") => return Some(WORDS.to_owned()),
        ("embedding", "positions") => "embeddings.position_embeddings".to_owned(),
        ("embedding", "norm") => "embeddings.LayerNorm".to_owned(),
        ("embedding", _) => PROJECTION.to_owned(),
        (block, part) => {
            let index = block.strip_prefix("block")?.parse::<usize>().ok()? - 1;
            let [_, bert, albert] = BLOCK.iter().find(|names| names[0] == part)?;
            let (group, inner) = (index / model.group_blocks, index % model.group_blocks);
            match model.arch {
                Arch::Bert => format!("encoder.layer.{index}.{bert}"),
                Arch::Albert => format!("encoder.albert_layer_groups.{group}.albert_layers.{inner}.{albert}"),
            }
        }
    };
    Some(format!("{module}.{kind}"))
}
