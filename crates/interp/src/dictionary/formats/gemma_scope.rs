//! Reading Gemma Scope's JumpReLU dictionaries: the first release, for Gemma 2, and the second, for Gemma 3.

use std::path::Path;

use super::{Processing, Settings, Stored, Weights, unsupported};
use crate::dictionary::{SparseCoder, Sparsity, trained_on::TrainedOn};
use data::{Result, error::usage};
use hub::Subfolder;

const CONTEXT_SIZE: usize = 1024;
/// The second release's settings that the tensors or the sites repeat.
const HARMLESS: [&str; 3] = ["width", "l0", "type"];

fn take_coder(weights: &mut Weights) -> Result<SparseCoder> {
    let coder = weights.take_coder(["w_enc", "b_enc", "w_dec", "b_dec"])?;
    Ok(SparseCoder { sparsity: Sparsity::JumpRelu(weights.take_by_feature("threshold", &coder)?), ..coder })
}

fn stored(coder: SparseCoder, [input, output]: [String; 2], model_name: Option<String>) -> Stored {
    let trained_on = TrainedOn {
        model_name,
        context_size: Some(CONTEXT_SIZE),
        has_start_token: true,
        ..TrainedOn::default()
    };
    Stored { coder, input, output, processing: Processing::default(), trained_on }
}

/// The first release has no config. Its path tells the model and the site, as in `gemma-scope-2b-pt-res/layer_20/..`.
pub(super) fn read_first(folder: &Subfolder, path: &Path) -> Result<Stored> {
    let unplaced = || {
        usage!(
            "is a dictionary of Gemma Scope, which keeps its site only in its path; keep the names of the repository \
             and its folders, as in gemma-scope-2b-pt-res/layer_20/width_16k/average_l0_71"
        )
    };
    let names = folder.names();
    let release = names.iter().rev().find_map(|name| name.split_once("gemma-scope-")).ok_or_else(unplaced)?.1;
    let [size, tuning, kind] = Vec::from_iter(release.split('-'))[..] else { return Err(unplaced()) };
    let place = names.iter().rev().find(|name| name.starts_with("layer_") || **name == "embedding");
    let layer = place.ok_or_else(unplaced)?.strip_prefix("layer_");
    let hooks = match (kind, layer) {
        ("res", None) => ["hook_resid_pre"; 2],
        ("res", _) => ["hook_resid_post"; 2],
        ("mlp", Some(_)) => ["hook_mlp_out"; 2],
        ("att", Some(_)) => ["attn.hook_z"; 2],
        ("transcoders", Some(_)) => ["ln2.hook_normalized", "hook_mlp_out"],
        _ => return Err(unplaced()),
    };

    let mut weights = Weights(
        super::npz::read(path)?.into_iter().map(|(name, array)| (name.to_lowercase(), array)).collect(),
    );
    let mut coder = take_coder(&mut weights)?;
    weights.refuse_rest()?;
    if layer.is_none() {
        // It was trained on the table's rows, which Gemma multiplies by this before its first layer.
        let scale = (coder.widths()[0] as f64).sqrt();
        coder.w_enc = coder.w_enc.f_div_scalar(scale)?;
        (coder.w_dec, coder.b_dec) = (coder.w_dec.f_mul_scalar(scale)?, coder.b_dec.f_mul_scalar(scale)?);
    }
    let sites = hooks.map(|hook| format!("blocks.{}.{hook}", layer.unwrap_or("0")));
    Ok(stored(coder, sites, Some(format!("gemma-2-{size}{}", if tuning == "it" { "-it" } else { "" }))))
}

pub(super) fn read_second(folder: &Subfolder, path: &Path) -> Result<Stored> {
    let mut settings = Settings::open(folder, "config.json")?;
    let architecture: String = settings.require("architecture")?;
    if architecture != "jump_relu" {
        return Err(unsupported("architecture", architecture));
    }
    let input: String = settings.require("hf_hook_point_in")?;
    let output = settings.take("hf_hook_point_out")?.unwrap_or_else(|| input.clone());
    let (model_name, has_skip) = (settings.take("model_name")?, settings.is_on("affine_connection")?);
    settings.refuse_rest(|key| HARMLESS.contains(&key))?;

    let mut weights = Weights::open(path)?;
    let mut coder = take_coder(&mut weights)?;
    if has_skip {
        weights.transpose("affine_skip_connection")?;
        coder.w_skip = Some(weights.take_skip("affine_skip_connection", &coder)?);
    }
    weights.refuse_rest().map(|()| stored(coder, [input, output], model_name))
}
