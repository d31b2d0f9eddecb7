//! What training needs to know of a family: the keys of a new config, how its weights start, and LoRA's targets.

use serde_json::{Value, json};

use super::{Config, FAMILIES, Tensors, family_of};
use crate::tensors::Fresh;
use data::{Result, error::require};
use model::Output;

/// Our own key in `config.json`: every layer runs one block. `transformers` ignores it.
pub const SHARED_LAYERS: &str = "lego_interp_shared_layers";

pub struct Training {
    /// The key for the neurons of a feed-forward block.
    pub feed_forward: &'static str,
    /// Keys whose defaults suit only the family's full size, each with the key whose value it takes instead.
    pub copies: &'static [[&'static str; 2]],
    /// Keys that take the width of a head, for the same reason.
    pub head_widths: &'static [&'static str],
    pub dropouts: &'static [&'static str],
    /// The tables in which the padding token's row starts at zero.
    pub padded_tables: &'static [&'static str],
    /// The matrices that start smaller by the root of the number of additions to the stream.
    pub scaled_by_depth: &'static [&'static str],
    /// The matrices whose deviation is one over the root of the model's width.
    pub scaled_by_width: &'static [&'static str],
    /// The key for the number of deviations at which the normal distribution is cut off.
    pub cutoff: Option<&'static str>,
    /// What a norm's stored weight starts as.
    pub norm_weight: f64,
    /// The modules that LoRA adapts by default: those of `peft`, if it knows the family.
    pub lora_targets: &'static [&'static str],
}

impl Training {
    pub(super) const USUAL: Self = Self {
        feed_forward: "intermediate_size",
        copies: &[],
        head_widths: &[],
        dropouts: &[],
        padded_tables: &[],
        scaled_by_depth: &[],
        scaled_by_width: &[],
        cutoff: None,
        norm_weight: 1.0,
        lora_targets: &[],
    };
}

pub fn model_types() -> [&'static str; FAMILIES.len()] {
    FAMILIES.map(|family| family.model_type)
}

pub fn training(file: &Value) -> Result<&'static Training> {
    Ok(&family_of(file)?.training)
}

/// The family's own spelling of a key that every family understands, such as `hidden_size`.
pub fn usual_key<'a>(file: &Value, key: &'a str) -> Result<&'a str> {
    Ok(family_of(file)?.spellings.iter().find(|[other, _]| *other == key).map_or(key, |[_, usual]| usual))
}

/// The class of `transformers` for this family with this head.
pub fn class_name(file: &Value, output: Output) -> Result<String> {
    let family = family_of(file)?.class_prefix;
    let ending = match output {
        Output::NextToken if family == "GPT2" => "LMHeadModel",
        Output::NextToken => "ForCausalLM",
        Output::MaskedToken => "ForMaskedLM",
        Output::SequenceLabel if family == "Gemma3" => "TextForSequenceClassification",
        Output::SequenceLabel => "ForSequenceClassification",
        Output::TokenLabel => "ForTokenClassification",
    };
    Ok(format!("{family}{ending}"))
}

/// How `transformers` would draw the weights of a model with this config.
pub fn fresh(file: &Value, layers: usize, seed: u64) -> Result<Fresh> {
    let (family, config) = (
        family_of(file)?,
        Config {
            file,
            defaults: json!({ "initializer_range": 0.02, "initializer_cutoff_factor": 2, "hidden_size": 768 }),
        },
    );
    let deviation: f64 = config.get("initializer_range")?;
    require!(
        deviation > 0.0 && deviation <= 1.0,
        "has initializer_range = {deviation} in config.json; it must be above 0 and at most 1"
    );
    let Training { scaled_by_depth, scaled_by_width, cutoff, norm_weight, padded_tables, .. } =
        family.training;
    let cutoff = cutoff.map(|key| config.positive(key)).transpose()?;
    // Draws beyond the cutoff are made again, and a tiny cutoff would reject nearly all.
    require!(
        cutoff.is_none_or(|cutoff| cutoff >= 0.5),
        "has an initializer_cutoff_factor below 0.5 in config.json; raise it"
    );
    Ok(Fresh {
        seed,
        prefix: family.tied.prefix,
        deviation,
        scaled: [
            (scaled_by_depth, deviation / (2.0 * layers as f64).sqrt()),
            (scaled_by_width, config.positive("hidden_size")?.powf(-0.5)),
        ],
        cutoff: cutoff.unwrap_or(f64::INFINITY) as f32,
        norm_weight,
        padded: (padded_tables, file["pad_token_id"].as_i64()),
        shares_layers: file[SHARED_LAYERS] == true,
    })
}

/// Keeps shared layers in memory once. If they have come to differ, as after tuning in `transformers`, they are not
/// shared, whatever the config says.
pub fn share_layers(file: &mut Value, tensors: &mut Tensors) -> Result<()> {
    if file[SHARED_LAYERS] != true {
        return Ok(());
    }
    if tensors.are_layers_equal()? {
        return tensors.repeat_first_layer();
    }
    file[SHARED_LAYERS] = false.into();
    Ok(())
}
