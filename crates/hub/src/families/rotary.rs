//! The frequencies of rotary positions, in the number format in which `transformers` works them out.

use std::f64::consts::TAU;

use serde_json::{Value, json};
use tch::{Device, Kind, Tensor};

use super::{
    config::{Config, unsupported},
    layer_types::TYPES,
};
use data::{Result, error::require};
use model::{Rotary, convert::to_vec};

const TRAINED_LENGTH: &str = "original_max_position_embeddings";

/// The table of rotary settings: `rope_parameters`, or `rope_scaling` in older files.
pub(super) fn settings<'a>(config: &Config<'a>, defaults: Value) -> Result<Config<'a>> {
    let is_set = config.file["rope_scaling"].as_object().is_some_and(|table| !table.is_empty());
    let key = if is_set { "rope_scaling" } else { "rope_parameters" };
    check_flat(key, &config.file[key]).map(|()| Config { file: &config.file[key], defaults })
}

/// A table within the table would hold the settings of one type of layer.
fn check_flat(key: &str, table: &Value) -> Result<()> {
    match table.as_object().is_some_and(|table| table.values().any(Value::is_object)) {
        true => Err(unsupported(key, table)),
        false => Ok(()),
    }
}

/// For a family that rotates all features of a head, in the same way in every layer.
pub(super) fn of_all_layers(config: &Config<'_>, head_width: i64) -> Result<Rotary> {
    let rope = settings(config, json!({ "rope_theta": config.get::<f64>("rope_theta")? }))?;
    of_whole_head(config, &rope, head_width)
}

/// For each of [`TYPES`]. Older files have a key for each type's base, and one `rope_scaling`, which applies to the
/// types that `is_scaled` marks.
pub(super) fn by_layer_type(
    config: &Config<'_>,
    head_width: i64,
    base_keys: [&str; 2],
    is_scaled: [bool; 2],
) -> Result<[Rotary; 2]> {
    type Table = serde_json::Map<String, Value>;
    let tables = config.get::<Option<Table>>("rope_parameters")?.unwrap_or_default();
    require!(
        tables.keys().all(|key| TYPES.contains(&key.as_str())),
        "has rope_parameters in config.json that name no type of layer; put them under {}",
        TYPES.join(" and ")
    );
    let by_type = Config { file: &config.file["rope_parameters"], defaults: Value::Null };
    let scaling = config.get::<Option<Table>>("rope_scaling")?.unwrap_or_default();
    check_flat("rope_scaling", &config.file["rope_scaling"])?;
    let of_type = |index: usize| {
        // As in `transformers`, the key `type` does not replace this default.
        let plain = || Table::from_iter([("rope_type".to_owned(), "default".into())]);
        let mut table = by_type.get::<Option<Table>>(TYPES[index])?.unwrap_or_else(plain);
        table.extend(scaling.clone().into_iter().filter(|_| is_scaled[index]));
        let defaults = json!({ "rope_theta": config.get::<f64>(base_keys[index])? });
        let rope = Config { file: &table.into(), defaults };
        // `transformers` looks for this key in the outer table.
        rope.only("truncate", true)?;
        config.only(TRAINED_LENGTH, Value::Null)?;
        of_whole_head(config, &rope, head_width)
    };
    Ok([of_type(0)?, of_type(1)?])
}

fn of_whole_head(config: &Config<'_>, rope: &Config<'_>, head_width: i64) -> Result<Rotary> {
    [config, rope].iter().try_for_each(|settings| settings.only("partial_rotary_factor", 1.0))?;
    read(config, rope, head_width)
}

/// For the first `features` of a head.
pub(super) fn read(config: &Config<'_>, rope: &Config<'_>, features: i64) -> Result<Rotary> {
    require!(
        features > 0 && features % 2 == 0,
        "rotates {features} features of each head, which is not supported; it must be an even number"
    );
    let powers =
        Tensor::f_arange_start_step(0, features, 2, (Kind::Float, Device::Cpu))?.f_div_scalar(features)?;
    let usual = Tensor::f_pow_scalar(rope.positive("rope_theta")?, &powers)?.f_reciprocal()?;
    let trained_length = || {
        let own = rope.size_or(TRAINED_LENGTH, config.size("max_position_embeddings")?)?;
        config.size_or(TRAINED_LENGTH, own).map(|length| length as f64)
    };
    // Slow waves are stretched, fast ones kept, and those between blended.
    let blend = |stretch: f64, kept: &Tensor| {
        usual.f_div_scalar(stretch)?.f_lerp_tensor(&usual, &kept.f_clamp(0.0, 1.0)?)
    };
    let (frequencies, factor) =
        match rope.file["rope_type"].as_str().or(rope.file["type"].as_str()).unwrap_or("default") {
            "default" => (usual.shallow_clone(), 1.0),
            "linear" => (usual.f_div_scalar(rope.positive("factor")?)?, 1.0),
            "llama3" => {
                let (low, high) = (rope.get::<f64>("low_freq_factor")?, rope.get::<f64>("high_freq_factor")?);
                let turns = usual.f_mul_scalar(trained_length()? / TAU)?;
                (blend(rope.positive("factor")?, &turns.f_sub_scalar(low)?.f_div_scalar(high - low)?)?, 1.0)
            }
            "yarn" => {
                let (length, limit) = (trained_length()?, config.size("max_position_embeddings")?);
                let stretch = rope.optional("factor", Config::positive)?.unwrap_or(limit as f64 / length);
                (blend(stretch, &yarn_kept(rope, features, length)?)?, yarn_factor(rope, stretch)?)
            }
            other => return Err(unsupported("rope_type", other)),
        };
    Ok(Rotary { factor, ..Rotary::new(&to_vec(&frequencies)?) })
}

/// A setting of YaRN's, for which `transformers` takes 0 to mean the default.
fn unless_zero(rope: &Config<'_>, key: &str) -> Result<Option<f64>> {
    Ok(rope.get::<Option<f64>>(key)?.filter(|&value| value != 0.0))
}

/// How far YaRN (Peng et al., arXiv 2309.00071) keeps each frequency, before clamping. The share falls between the pairs
/// that make `beta_fast` and `beta_slow` turns within the trained length.
fn yarn_kept(rope: &Config<'_>, features: i64, length: f64) -> Result<Tensor> {
    let pair_with_turns = |key, usual| -> Result<f64> {
        let turns = unless_zero(rope, key)?.unwrap_or(usual);
        require!(turns > 0.0, "has {key} = {turns} in config.json, which must be above 0; correct it");
        Ok(features as f64 * (length / (turns * TAU)).ln() / (2.0 * rope.positive("rope_theta")?.ln()))
    };
    let (mut first, mut last) = (pair_with_turns("beta_fast", 32.0)?, pair_with_turns("beta_slow", 1.0)?);
    if rope.get::<Option<bool>>("truncate")?.unwrap_or(true) {
        (first, last) = (first.floor(), last.ceil());
    }
    let (first, last) = (first.max(0.0), last.min(features as f64 - 1.0));
    let span = if first == last { 0.001 } else { last - first };
    let pairs = Tensor::f_arange(features / 2, (Kind::Float, Device::Cpu))?;
    Ok(pairs.f_sub_scalar(first)?.f_div_scalar(-span)?.f_add_scalar(1.0)?)
}

/// YaRN's factor on queries and keys, which sharpens attention over a stretched context.
fn yarn_factor(rope: &Config<'_>, stretch: f64) -> Result<f64> {
    let with_slope = |slope: f64| 0.1 * slope * stretch.max(1.0).ln() + 1.0;
    let usual = match (unless_zero(rope, "mscale")?, unless_zero(rope, "mscale_all_dim")?) {
        (Some(own), Some(all)) => with_slope(own) / with_slope(all),
        _ => with_slope(1.0),
    };
    Ok(rope.get::<Option<f64>>("attention_factor")?.unwrap_or(usual))
}
