//! Writing the files of SAELens 6.

use std::path::Path;

use serde_json::json;

use super::sae_lens::{CONFIG, IDENTITY, WEIGHTS};
use crate::dictionary::{Dictionary, Normalization, Sparsity, sites::hook_name};
use data::{
    Result,
    error::{require, usage},
    store::write_file,
};
use model::Model;

/// SAELens reads a config without a version of 6 or more as a flat one.
const VERSION: &str = "6.0.0";

pub fn write(dictionary: &Dictionary, model: &Model, folder: &Path) -> Result<()> {
    let Dictionary { coder, trained_on, .. } = dictionary;
    let is_transcoder = dictionary.is_transcoder();
    let (kind, k, mut tensors) = match &coder.sparsity {
        Sparsity::Relu => ("", None, vec![]),
        Sparsity::TopK(k) => ("topk_", Some(k), vec![]),
        Sparsity::JumpRelu(thresholds) => ("jumprelu_", None, vec![("threshold", thresholds)]),
        Sparsity::AbsTopK(k) if !is_transcoder => ("abstopk_", Some(k), vec![]),
        Sparsity::Gated { r_mag, b_mag } if !is_transcoder => {
            ("gated_", None, vec![("r_mag", r_mag), ("b_mag", b_mag)])
        }
        _ => return Err(usage!("SAELens has no format for the architecture of {}", dictionary.name)),
    };
    require!(
        if is_transcoder { !coder.subtracts_decoder_bias } else { coder.w_skip.is_none() },
        "in SAELens's format, only an autoencoder subtracts its decoder's bias, and only a transcoder has a skip path"
    );
    let architecture = match kind {
        _ if is_transcoder => {
            format!("{kind}{}transcoder", if coder.w_skip.is_some() { "skip_" } else { "" })
        }
        "" => "standard".to_owned(),
        _ => kind.trim_end_matches('_').to_owned(),
    };
    let encoder_bias = if architecture == "gated" { "b_gate" } else { "b_enc" };
    tensors.extend([
        ("W_enc", &coder.w_enc),
        (encoder_bias, &coder.b_enc),
        ("W_dec", &coder.w_dec),
        ("b_dec", &coder.b_dec),
    ]);
    tensors.extend(coder.w_skip.iter().map(|w_skip| ("W_skip", w_skip)));

    let (input, [d_in, d_out]) = (hook_name(model, dictionary.input), coder.widths());
    let mut config = json!({
        "architecture": architecture,
        "d_in": d_in,
        "d_sae": coder.features(),
        "dtype": "float32",
        "device": "cpu",
        "apply_b_dec_to_input": coder.subtracts_decoder_bias,
        "normalize_activations": match coder.normalization {
            Normalization::None => "none",
            Normalization::LayerNorm => "layer_norm",
            Normalization::ConstantNorm => "constant_norm_rescale",
        },
        "reshape_activations": if input.ends_with("hook_z") { "hook_z" } else { "none" },
        "metadata": {
            "sae_lens_version": VERSION,
            "sae_lens_training_version": null,
            "model_name": trained_on.model_name,
            "model_from_pretrained_kwargs": if coder.is_centred { json!({ "center_writing_weights": true }) } else { json!({}) },
            "hook_name": input,
            "context_size": trained_on.context_size,
            "prepend_bos": trained_on.has_start_token,
            IDENTITY: trained_on.identity,
        },
    });
    if let Some(k) = k {
        config["k"] = json!(k);
    }
    if is_transcoder {
        config["d_out"] = json!(d_out);
        config["metadata"]["hook_name_out"] = json!(hook_name(model, dictionary.output));
    }
    hub::write_tensors(&folder.join(WEIGHTS), tensors)?;
    write_file(&folder.join(CONFIG), format!("{config:#}\n").as_bytes())
}
