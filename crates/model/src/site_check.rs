//! Which sites a model has, and which of them a sweep can take.

use super::{Detail, Model, Site, Wiring};
use data::{
    Result,
    error::{require, usage},
};

impl Model {
    /// Refuses a site that this model lacks.
    pub fn check(&self, site: Site) -> Result<()> {
        use Detail::*;
        site.check(self.layers())?;
        let Site::Detail(layer, detail) = site else { return Ok(()) };
        let is_post_norm = self.wiring == Wiring::PostNorm;
        let (exists, reason) = match detail {
            ResidualMid => (
                self.wiring != Wiring::Parallel,
                "attention and the feed-forward block run side by side in this model, so no stream lies between them; \
                 choose the site residual",
            ),
            FinalScale | FinalNormalized | FinalNorm => (
                self.final_norm.is_some() && layer == self.layers(),
                "there is no final norm after that layer of this model; choose the site residual",
            ),
            PositionEmbedding => (
                self.embedding.positions.is_some(),
                "this model adds no position embedding to its tokens; choose the site embedding",
            ),
            GatedValues => (
                self.block(layer).feed_forward.gate.is_some(),
                "this model's feed-forward blocks have no gate; choose the site neuron_inputs",
            ),
            AttentionInputScale | AttentionInputNormalized if self.block(layer).attention_norm.is_none() => (
                false,
                "there is no norm before that layer's attention; choose the site residual or embedding",
            ),
            FeedForwardInputScale | FeedForwardInputNormalized
                if self.block(layer).feed_forward_norm.is_none() =>
            {
                (
                    false,
                    "there is no norm before that layer's feed-forward block; choose the site residual_mid",
                )
            }
            AttentionInputScale
            | AttentionInputNormalized
            | FeedForwardInputScale
            | FeedForwardInputNormalized => (
                !is_post_norm,
                "this model's norms come after each addition to the stream; choose the site residual_mid_scale, \
                 residual_mid_normalized, residual_scale or residual_normalized",
            ),
            ResidualMidScale | ResidualMidNormalized | ResidualScale | ResidualNormalized => (
                is_post_norm,
                "this model's norms come before each block; choose the site attention_input_scale, \
                 attention_input_normalized, feed_forward_input_scale or feed_forward_input_normalized",
            ),
            HeadResults | Neurons | NeuronInputs | TokenEmbedding => return Ok(()),
        };
        require!(exists, "{reason}");
        Ok(())
    }
}

impl Site {
    /// Refuses a site that can be captured and hooked, but not swept.
    pub fn check_sweep(self) -> Result<()> {
        let instead = match self {
            Self::Embedding | Self::Layer(..) => return Ok(()),
            Self::Detail(_, Detail::HeadResults | Detail::ResidualMid | Detail::Neurons) => return Ok(()),
            Self::Detail(_, Detail::NeuronInputs | Detail::GatedValues) => "neurons",
            _ if self.is_before_layers() => "embedding",
            _ => "residual",
        };
        let what = if self.is_after_layers() { "the final norm" } else { self.name() };
        Err(usage!("{what} cannot be swept; choose the site {instead}"))
    }
}
