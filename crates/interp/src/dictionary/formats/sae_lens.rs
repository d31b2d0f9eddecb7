//! Reading SAELens's files. Since version 6, `cfg.json` has a section `metadata`; before that, all keys stood side by side.

use std::path::Path;

use serde_json::Value;

use super::{Processing, Settings, Stored, Weights, checked_k, unsupported};
use crate::dictionary::{Normalization, SparseCoder, Sparsity, trained_on::TrainedOn};
use data::{
    Result,
    error::{require, usage},
};
use hub::Subfolder;

pub(super) const WEIGHTS: &str = "sae_weights.safetensors";
pub(super) const CONFIG: &str = "cfg.json";
/// The key in `metadata` under which we keep a [`hub::ModelIdentity`].
pub(super) const IDENTITY: &str = "lego_interp_model";

/// The beginnings of the settings that the tensors repeat, or that matter only in training.
const HARMLESS: [&str; 15] = [
    "d_in",
    "d_sae",
    "d_out",
    "dtype",
    "device",
    "reshape_activations",
    "decoder_init_norm",
    "use_sparse_activations",
    "aux_loss_",
    "l0_",
    "l1_",
    "lp_norm",
    "jumprelu_",
    "pre_act_loss_",
    "sae_lens_",
];

pub(super) fn read(folder: &Subfolder, weights: &Path) -> Result<Stored> {
    let mut settings = Settings::open(folder, CONFIG)?;
    let is_before_version_3 = settings.0.contains_key("hook_point");
    let mut metadata = match settings.0.contains_key("metadata") {
        true => settings.section("metadata")?,
        false => split_flat(&mut settings)?,
    };
    for key in ["hook_head_index", "hook_head_index_out"] {
        metadata.take::<Value>(key)?.map_or(Ok(()), |head| Err(unsupported(key, head)))?;
    }
    let is_transcoder = settings
        .0
        .get("architecture")
        .and_then(Value::as_str)
        .is_some_and(|name| name.ends_with("transcoder"));
    let input: String = metadata.require("hook_name")?;
    let output = if is_transcoder { metadata.require("hook_name_out")? } else { input.clone() };
    let version: Option<String> = metadata.take("sae_lens_training_version")?;
    let is_processed = is_before_version_3 || version.as_deref().is_some_and(processed_weights);
    let mut keywords = metadata.section("model_from_pretrained_kwargs")?;
    let trained_on = TrainedOn {
        model_name: metadata.take("model_name")?,
        revision: take_revision(&mut keywords)?,
        identity: metadata.take(IDENTITY)?,
        context_size: metadata.take("context_size")?,
        has_start_token: metadata.is_on("prepend_bos")?,
        ..TrainedOn::default()
    };
    let processing = Processing::read(keywords, is_processed)?;
    let coder = read_coder(settings, Weights::open(weights)?, is_transcoder)?;
    Ok(Stored { coder, input, output, processing, trained_on })
}

/// Whether this version of SAELens let TransformerLens process the weights, which it did not record.
fn processed_weights(version: &str) -> bool {
    let numbers = Vec::from_iter(version.split('.').map_while(|number| number.parse::<u32>().ok()));
    !numbers.is_empty() && numbers < vec![3, 19, 2]
}

/// The checkpoint of the model's training that was loaded, under its name on the hub.
fn take_revision(keywords: &mut Settings) -> Result<Option<String>> {
    let step = keywords.take::<u64>("checkpoint_value")?.map(|step| format!("step{step}"));
    let index = keywords.take::<i64>("checkpoint_index")?.map(|index| format!("checkpoint {index}"));
    Ok(keywords.take("revision")?.or(step).or(index))
}

/// Leaves the settings of version 6 in a flat config, and returns the rest as the metadata.
fn split_flat(settings: &mut Settings) -> Result<Settings> {
    let mut rest = std::mem::take(settings);
    for (old, new) in [
        ("hook_point", "hook_name"),
        ("hook_point_head_index", "hook_head_index"),
        ("activation_fn_str", "activation_fn"),
    ] {
        if let Some(value) = rest.0.remove(old) {
            rest.0.insert(new.to_owned(), value);
        }
    }
    rest.0.entry("prepend_bos").or_insert(true.into());
    for key in
        ["architecture", "k", "apply_b_dec_to_input", "normalize_activations", "rescale_acts_by_decoder_norm"]
    {
        settings.0.extend(rest.0.remove_entry(key));
    }
    let mut keywords = rest.section("activation_fn_kwargs")?;
    settings.0.extend(keywords.0.remove_entry("k"));
    match rest.take::<String>("activation_fn")?.as_deref() {
        None | Some("relu") => {}
        Some("topk") => {
            let architecture = if keywords.is_on("signed")? { "abstopk" } else { "topk" };
            settings.0.insert("architecture".to_owned(), architecture.into());
        }
        Some(other) => return Err(unsupported("activation_fn", other)),
    }
    if rest.is_on("is_transcoder")? {
        return Err(unsupported("is_transcoder", true));
    }
    Ok(rest)
}

fn read_coder(mut settings: Settings, mut weights: Weights, is_transcoder: bool) -> Result<SparseCoder> {
    let architecture = settings.take::<String>("architecture")?.unwrap_or_else(|| "standard".to_owned());
    let kind = architecture.trim_end_matches("transcoder").trim_end_matches('_').trim_end_matches("skip");
    let kind = kind.trim_end_matches('_');
    require!(
        !kind.ends_with("batchtopk"),
        "is a {architecture} dictionary as SAELens keeps it during training; save it with `save_inference_model`"
    );
    if !["", "standard", "topk", "abstopk", "jumprelu", "gated"].contains(&kind) {
        return Err(unsupported("architecture", architecture));
    }
    let mut coder =
        weights.take_coder(["W_enc", if kind == "gated" { "b_gate" } else { "b_enc" }, "W_dec", "b_dec"])?;
    coder.sparsity = match kind {
        "topk" => Sparsity::TopK(checked_k(settings.require("k")?, &coder)?),
        "abstopk" => Sparsity::AbsTopK(checked_k(settings.require("k")?, &coder)?),
        "jumprelu" => {
            Sparsity::JumpRelu(match weights.take_if_there("log_threshold", &coder.b_enc.size())? {
                Some(logarithms) => logarithms.f_exp()?,
                None => weights.take_by_feature("threshold", &coder)?,
            })
        }
        "gated" => Sparsity::Gated {
            r_mag: weights.take_by_feature("r_mag", &coder)?,
            b_mag: weights.take_by_feature("b_mag", &coder)?,
        },
        _ => Sparsity::Relu,
    };
    if architecture.contains("skip") {
        coder.w_skip = Some(weights.take_skip("W_skip", &coder)?);
    }
    if kind.ends_with("topk") && settings.is_on("rescale_acts_by_decoder_norm")? {
        let lengths = coder.w_dec.f_norm_scalaropt_dim(2, 1, false)?;
        (coder.w_enc, coder.b_enc) = (coder.w_enc.f_mul(&lengths)?, coder.b_enc.f_mul(&lengths)?);
        coder.w_dec = coder.w_dec.f_div(&lengths.f_clamp_min(1e-12)?.f_unsqueeze(1)?)?;
    }
    for name in ["scaling_factor", "finetuning_scaling_factor"] {
        if let Some(factors) = weights.take_if_there(name, &coder.b_enc.size())? {
            coder.w_dec = coder.w_dec.f_mul(&factors.f_unsqueeze(1)?)?;
        }
    }
    // A transcoder of SAELens subtracts no bias, whatever its config says.
    coder.subtracts_decoder_bias = settings.take("apply_b_dec_to_input")?.unwrap_or(true) && !is_transcoder;
    coder.normalization =
        normalization(settings.take("normalize_activations")?.unwrap_or_default(), is_transcoder)?;
    settings.refuse_rest(|key| HARMLESS.iter().any(|start| key.starts_with(start)))?;
    weights.refuse_rest().map(|()| coder)
}

fn normalization(setting: Value, is_transcoder: bool) -> Result<Normalization> {
    match setting.as_str() {
        _ if setting.is_null() || setting == false || setting == "none" => Ok(Normalization::None),
        Some("layer_norm") if !is_transcoder => Ok(Normalization::LayerNorm),
        Some("constant_norm_rescale") if !is_transcoder => Ok(Normalization::ConstantNorm),
        None | Some("expected_average_only_in" | "covariance_whitening") => Err(usage!(
            "has the setting `normalize_activations` = {setting}, whose scale is not in its files; let SAELens fold \
             the scale into the weights, as `SAE.from_pretrained` does, and save the result with `save_model`"
        )),
        Some(_) => Err(unsupported("normalize_activations", setting)),
    }
}
