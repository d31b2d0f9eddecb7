//! The frequencies of rotary positions, in the number format in which `transformers` works them out.

use std::f64::consts::TAU;

use tch::{Device, Kind, Tensor};

use super::config::{Config, unsupported};
use data::{Result, error::require};

/// The table of rotary settings: `rope_parameters`, or `rope_scaling` in older files.
pub(super) fn settings<'a>(config: &Config<'a>, defaults: serde_json::Value) -> Result<Config<'a>> {
    let is_set = config.file["rope_scaling"].as_object().is_some_and(|table| !table.is_empty());
    let key = if is_set { "rope_scaling" } else { "rope_parameters" };
    let file = &config.file[key];
    // A table within it holds the settings of one type of layer.
    match file.as_object().is_some_and(|table| table.values().any(serde_json::Value::is_object)) {
        true => Err(unsupported(key, file)),
        false => Ok(Config { file, defaults }),
    }
}

/// One frequency for each pair of the first `features` of a head.
pub(super) fn frequencies(config: &Config<'_>, rope: &Config<'_>, features: i64) -> Result<Tensor> {
    require!(
        features > 0 && features % 2 == 0,
        "rotates {features} features of each head, which is not supported; it must be an even number"
    );
    let powers =
        Tensor::f_arange_start_step(0, features, 2, (Kind::Float, Device::Cpu))?.f_div_scalar(features)?;
    let usual = Tensor::f_pow_scalar(rope.get::<f64>("rope_theta")?, &powers)?.f_reciprocal()?;
    match rope.file["rope_type"].as_str().or(rope.file["type"].as_str()).unwrap_or("default") {
        "default" => Ok(usual),
        "linear" => Ok(usual.f_div_scalar(rope.get::<f64>("factor")?)?),
        "llama3" => {
            // Slow waves are stretched, fast ones kept, and those between blended.
            let (low, high) = (rope.get::<f64>("low_freq_factor")?, rope.get::<f64>("high_freq_factor")?);
            let key = "original_max_position_embeddings";
            let length = config.size_or(key, rope.size_or(key, config.size("max_position_embeddings")?)?)?;
            let turns = usual.f_mul_scalar(length as f64 / TAU)?;
            let kept = turns.f_sub_scalar(low)?.f_div_scalar(high - low)?.f_clamp(0.0, 1.0)?;
            Ok(usual.f_div_scalar(rope.get::<f64>("factor")?)?.f_lerp_tensor(&usual, &kept)?)
        }
        other => Err(unsupported("rope_type", other)),
    }
}
