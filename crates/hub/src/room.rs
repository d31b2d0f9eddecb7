//! Refusing a model whose weights do not fit in memory, before any of them is read.

use serde_json::Value;
use tch::Kind;

use crate::{Loading, Tensors, families};
use data::{Result, options::option_with};
use model::memory;

/// The tensors of a model whose files have not been fetched, in the number format that its config names. A config
/// that names none gets the benefit of the doubt, since the files' headers are checked later.
pub(crate) fn unfetched(config: &Value, loading: Loading) -> Tensors {
    let mut tensors = Tensors::dry_run(loading.device, loading.matmul_dtype());
    let is_f32 = ["dtype", "torch_dtype"].iter().any(|key| config[key] == "float32");
    tensors.keeps_half = !loading.widens;
    tensors.assumed_format = if is_f32 { Kind::Float } else { Kind::BFloat16 };
    tensors
}

/// Counts what reading a model from `tensors` would take. Errors are phrases that follow the model's name.
pub(crate) fn check_model(name: &str, config: &Value, mut tensors: Tensors, loading: Loading) -> Result<()> {
    let model = families::read(name, config, &mut tensors)?.model;
    let weights: u128 = model.named_parameters().iter().map(|one| one.tensor.numel() as u128).sum();
    let can_halve = !loading.bf16 && !loading.widens && tensors.bytes > 5 * weights / 2;
    check_weights(tensors.bytes, loading, can_halve)
}

pub(crate) fn check_weights(bytes: u128, loading: Loading, can_halve: bool) -> Result<()> {
    let halving = format!("{}, which nearly halves that, or ", option_with("precision", "bf16"));
    let remedy = format!("use {}a smaller model", if can_halve { &halving } else { "" });
    memory::require_room(loading.device, bytes, "has weights that need", &remedy)
}
