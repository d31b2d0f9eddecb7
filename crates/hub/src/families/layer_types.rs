//! Which layers have a sliding window, and each layer's rotary settings.

use super::config::{Config, unsupported};
use data::{Result, error::require};
use model::{Attention, Linear, Rotary};

/// The names of the two types of layer in `config.json`.
pub(super) const TYPES: [&str; 2] = ["full_attention", "sliding_attention"];

pub(super) struct LayerTypes {
    is_sliding: Vec<bool>,
    window: Option<i64>,
    /// For each of [`TYPES`].
    rotary: [Rotary; 2],
}

impl LayerTypes {
    /// For a family without windows.
    pub fn full(config: &Config<'_>, rotary: Rotary) -> Result<Self> {
        Self::read(config, None, |_| false, [rotary.clone(), rotary])
    }

    /// `usually_slides` takes a layer from 0, and counts unless the config lists its `layer_types`. `window` means what
    /// [`Attention::window`] does.
    pub fn read(
        config: &Config<'_>,
        window: Option<i64>,
        usually_slides: impl Fn(usize) -> bool,
        rotary: [Rotary; 2],
    ) -> Result<Self> {
        let layers = config.layers("num_hidden_layers")?;
        let slides = |name: &String| match TYPES.iter().position(|known| known == name) {
            Some(index) => Ok(index == 1),
            None => Err(unsupported("layer_types", name)),
        };
        let is_sliding: Vec<bool> = match config.get::<Option<Vec<String>>>("layer_types")? {
            Some(names) => names.iter().map(slides).collect::<Result<_>>()?,
            None => (0..layers).map(usually_slides).collect(),
        };
        require!(
            is_sliding.len() == layers,
            "has {} layer_types in config.json for {layers} layers; give one for each layer",
            is_sliding.len()
        );
        require!(
            window.is_some() || !is_sliding.contains(&true),
            "has sliding_attention among its layer_types in config.json, but no sliding window; set the window, or use \
             full_attention"
        );
        // No input is long enough to leave a larger window.
        let positions = config.size("max_position_embeddings")?;
        Ok(Self { is_sliding, window: window.filter(|&window| window < positions), rotary })
    }

    /// The bidirectional attention of a layer, from 0.
    pub fn attention(&self, layer: usize, matrices: [Linear; 4], heads: i64) -> Attention {
        let is_sliding = self.is_sliding[layer];
        Attention {
            window: self.window.filter(|_| is_sliding),
            rotary: Some(self.rotary[usize::from(is_sliding)].clone()),
            ..Attention::new(matrices, heads)
        }
    }
}
