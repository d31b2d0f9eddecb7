//! A model's settings in words, to tell whether two models compute the same from the same weights.

use super::{Attention, Block, FeedForward, Model, Norm};

fn or_none(value: Option<impl ToString>) -> String {
    value.map_or("none".to_owned(), |value| value.to_string())
}

impl Model {
    /// The name and the value of each setting that no parameter shows. Models of one depth give the same names.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        let mut all = vec![
            ("depth", self.layers().to_string()),
            ("number of blocks", self.blocks.len().to_string()),
            ("width", self.width().to_string()),
            ("number of neurons", self.neurons().to_string()),
            ("place of the norms", format!("{:?}", self.wiring)),
            ("input injection", self.injection.to_string()),
            ("order of shared blocks", format!("{:?}", self.block_of)),
            ("scale of the embedding", self.embedding.scale.to_string()),
        ];
        for Block { attention, feed_forward, feed_forward_norm, attention_norm: _ } in &self.blocks {
            // Without `..`, so that a new setting cannot be left out.
            let Attention {
                heads,
                scale,
                causal,
                window,
                rotary,
                soft_cap,
                head_width: _,
                query: _,
                key: _,
                value: _,
                output: _,
                query_norm: _,
                key_norm: _,
                output_norm: _,
                may_fuse: _,
            } = attention;
            let FeedForward { nonlinearity, output_norm, gate: _, up: _, down: _ } = feed_forward;
            let norm = feed_forward_norm.as_ref().or(output_norm.as_ref()).map(
                |Norm { epsilon, is_centred, adds_one, weight: _, bias: _ }| {
                    let (kind, gain) = (
                        if *is_centred { "LayerNorm" } else { "RMSNorm" },
                        if *adds_one { " and 1 added to its weight" } else { "" },
                    );
                    format!("{kind} with an epsilon of {:e}{gain}", *epsilon as f32)
                },
            );
            let rotary = rotary.as_ref().map(|rotary| {
                let sum: f32 = rotary.frequencies.iter().map(|frequency| frequency.ln()).sum();
                let mean = (sum / rotary.frequencies.len() as f32).exp();
                format!("a mean frequency of {mean} with a factor of {}", rotary.factor)
            });
            all.extend([
                ("number of heads", heads.to_string()),
                ("activation function", format!("{nonlinearity:?}")),
                ("causal mask", causal.to_string()),
                ("scale of the attention scores", scale.to_string()),
                ("cap on the attention scores", or_none(*soft_cap)),
                ("sliding window", or_none(*window)),
                ("rotary positions", or_none(rotary)),
                ("kind of norm", or_none(norm)),
            ]);
        }
        all
    }
}
