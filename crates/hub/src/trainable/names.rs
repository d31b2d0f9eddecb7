//! What `transformers` calls each of our parameters.

use std::collections::BTreeMap;

use tch::{Device, Kind, Tensor};

use super::settings;
use crate::{Tensors, families};
use data::Result;
use model::{Encoder, Shape};

pub(super) const TOKEN_TABLE: &str = "embeddings.word_embeddings.weight";
pub(super) const TOKEN_TYPES: &str = "embeddings.token_type_embeddings.weight";

/// From our name for each parameter of the base model to Hugging Face's, without the family's prefix.
///
/// The family's reader is run without any weights, so the names that load a model are also the names that save it.
pub(super) fn hugging_face_names(shape: &Shape) -> Result<BTreeMap<String, String>> {
    let config = settings::write(shape, &[]);
    let theirs = families::read("", &config, &mut Tensors::dry_run(Device::Cpu, Kind::Float))?.model;
    let theirs =
        BTreeMap::from_iter(theirs.named_parameters().into_iter().map(|one| (one.name, one.stored_name)));
    let no_weights = Tensor::from(0f32).f_expand([shape.parameters() as i64], false)?;
    let ours = Encoder::over(shape, &no_weights)?.model().named_parameters().into_iter();
    Ok(ours
        .filter_map(|one| Some((one.stored_name.to_string(), theirs.get(&one.name)?.to_string())))
        .collect())
}
