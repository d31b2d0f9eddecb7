//! Reading sparsify's files. The folder's name is the module's, and the folder above holds the training run's config.

use std::path::Path;

use super::{Processing, Settings, Stored, Weights, checked_k, unsupported};
use crate::dictionary::{Sparsity, sites::TOKEN_TABLES, trained_on::TrainedOn};
use data::{Result, error::require};
use hub::Subfolder;

/// The settings that the tensors repeat, or that matter only in training.
const HARMLESS: [&str; 5] = ["d_in", "num_latents", "expansion_factor", "normalize_decoder", "multi_topk"];

pub(super) fn read(folder: &Subfolder, weights: &Path) -> Result<Stored> {
    let mut settings = Settings::open(folder, "cfg.json")?;
    let names = folder.names();
    // A run with several seeds has a folder for each within the module's.
    let levels_up = usize::from(names.last().is_some_and(|name| name.starts_with("seed")));
    let module = names.iter().rev().nth(levels_up).copied().unwrap_or_default().replace("layers_", "layers.");
    require!(
        module.split('.').any(|part| part.parse::<u16>().is_ok()) || TOKEN_TABLES.contains(&module.as_str()),
        "is a dictionary of sparsify, which keeps its site only in the folder's name; name the folder after the \
         module, such as layers.3 or layers.3.mlp"
    );
    let mut run = Settings::find(folder, levels_up + 1, "config.json")?.unwrap_or_default();
    // Older versions kept this setting in the run's config, and subtracted the decoder's bias in a transcoder too.
    let is_new_transcoder = settings.is_on("transcode")?;
    let is_transcoder = is_new_transcoder || run.is_on("transcode")?;

    let mut weights = Weights::open(weights)?;
    weights.transpose("encoder.weight")?;
    let mut coder = weights.take_coder(["encoder.weight", "encoder.bias", "W_dec", "b_dec"])?;
    let k = checked_k(settings.require("k")?, &coder)?;
    coder.sparsity = match settings.take::<String>("activation")?.as_deref() {
        None | Some("topk") => Sparsity::TopK(k),
        Some("groupmax") if coder.features() % k == 0 => Sparsity::GroupMax(k),
        Some(other) => return Err(unsupported("activation", other)),
    };
    coder.subtracts_decoder_bias = !is_new_transcoder;
    if settings.is_on("skip_connection")? {
        coder.w_skip = Some(weights.take_skip("W_skip", &coder)?);
    }
    settings.refuse_rest(|key| HARMLESS.contains(&key))?;
    weights.refuse_rest()?;
    Ok(Stored {
        coder,
        input: if is_transcoder { format!("{module}.input") } else { module.clone() },
        output: module,
        processing: Processing::default(),
        trained_on: TrainedOn {
            model_name: run.take("model")?,
            revision: run.take("revision")?,
            context_size: run.take("ctx_len")?,
            ..TrainedOn::default()
        },
    })
}
