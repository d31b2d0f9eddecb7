//! The changes that TransformerLens had made to a model's weights when a dictionary was trained on it.

use super::{Settings, unsupported};
use crate::dictionary::SparseCoder;
use data::Result;
use model::{Detail, Model, Part, Site};

/// The keywords that change no site's activation.
const HARMLESS: [&str; 14] = [
    "center_unembed",
    "dtype",
    "torch_dtype",
    "device",
    "device_map",
    "n_devices",
    "move_to_device",
    "n_ctx",
    "default_prepend_bos",
    "default_padding_side",
    "attn_implementation",
    "trust_remote_code",
    "local_files_only",
    "cache_dir",
];

/// Only the changes that move some site's activation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Processing {
    /// All that is added to the residual stream had a mean of 0 over the width.
    centres_stream: bool,
    /// The values had no bias.
    folds_value_biases: bool,
    /// The norms had no gain and no bias.
    pub folds_norms: bool,
}

impl Processing {
    /// From SAELens's `model_from_pretrained_kwargs`. `default` is the value of a switch that they leave out.
    pub(super) fn read(mut keywords: Settings, default: bool) -> Result<Self> {
        let processing = Self {
            centres_stream: keywords.take("center_writing_weights")?.unwrap_or(default),
            folds_value_biases: keywords.take("fold_value_biases")?.unwrap_or(default),
            folds_norms: keywords.take("fold_ln")?.unwrap_or(default),
        };
        keywords.refuse_rest(|key| HARMLESS.contains(&key)).map(|()| processing)
    }

    /// Makes the coder read the untouched model as it read the changed one.
    pub fn apply(self, coder: &mut SparseCoder, model: &Model, [input, output]: [Site; 2]) -> Result<()> {
        let block = model.block(input.layer().max(1));
        let holds_values = |site| {
            matches!(
                site,
                Site::Layer(_, Part::Values | Part::HeadOutputs) | Site::Detail(_, Detail::HeadResults)
            )
        };
        if self.folds_value_biases && block.attention.value.bias.is_some() && holds_values(input) {
            return Err(unsupported("fold_value_biases", true));
        }
        let is_added_to_stream = |site: Site| {
            site.is_before_layers()
                || matches!(
                    site,
                    Site::Layer(_, Part::AttentionOutput | Part::FeedForwardOutput | Part::Residual)
                        | Site::Detail(_, Detail::ResidualMid)
                )
        };
        // TransformerLens centres only a model whose norms subtract the mean anyway.
        let is_centred =
            self.centres_stream && block.feed_forward_norm.as_ref().is_some_and(|norm| norm.is_centred);
        coder.is_centred = is_centred && is_added_to_stream(input);
        if coder.is_centred && input != output {
            return Err(unsupported("center_writing_weights", "true in a transcoder that reads the stream"));
        }
        Ok(())
    }
}
