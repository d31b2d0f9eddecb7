//! Dropout masks as a pure function of their coordinates.
//!
//! Each bit is a hash of (step's key, site, input, row, column), so both CPU engines drop the same
//! elements in whatever order they visit them, and there is no generator state to save.

use rand::RngExt;
use tch::{Device, Tensor};

use super::{Arch, ModelConfig};
use crate::{
    Result,
    random::{Purpose, stable_hash, stream},
};

/// The randomness of one training step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Noise {
    key: u64,
    first_input: usize,
}

/// Where Hugging Face's models apply dropout. Layers count from 0.
#[derive(Clone, Copy, Debug)]
pub(crate) enum DropoutSite {
    Embedding,
    Pattern(usize),
    AttentionOutput(usize),
    FeedForwardOutput(usize),
    Classifier,
}

impl Noise {
    /// The noise of a step of a run.
    pub fn new(seed: u64, step: u64) -> Self {
        Self { key: stream(seed, Purpose::Dropout, [step, 0]).random(), first_input: 0 }
    }

    /// The same noise for a part of the batch that begins at this input.
    pub(crate) fn skip(self, inputs: usize) -> Self {
        Self { first_input: self.first_input + inputs, ..self }
    }

    /// The mask at a site, unless the model drops nothing there.
    pub(crate) fn mask(self, model: &ModelConfig, site: DropoutSite) -> Option<DropoutMask> {
        let (kind, layer, rate) = match site {
            DropoutSite::Embedding => (0, 0, model.dropout),
            DropoutSite::Pattern(layer) => (1, layer, model.attention_dropout),
            DropoutSite::AttentionOutput(layer) => (2, layer, model.dropout),
            // Hugging Face's ALBERT builds this dropout and never calls it.
            DropoutSite::FeedForwardOutput(_) if model.arch == Arch::Albert => return None,
            DropoutSite::FeedForwardOutput(layer) => (3, layer, model.dropout),
            DropoutSite::Classifier => (4, 0, model.classifier_dropout),
        };
        (rate > 0.0).then(|| DropoutMask {
            key: stable_hash([self.key, kind, layer as u64]),
            first_input: self.first_input,
            rate,
        })
    }
}

/// One site's mask in one step. A row is a position, or `head * positions + query` in a pattern.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DropoutMask {
    key: u64,
    first_input: usize,
    rate: f64,
}

impl DropoutMask {
    pub fn row_key(&self, input: usize, row: usize) -> u32 {
        stable_hash([self.key, ((self.first_input + input) as u64) << 32 | row as u64]) as u32
    }

    /// What to multiply one element by: 0, or 1 / (1 - rate).
    #[inline(always)]
    pub fn factor(&self, row_key: u32, column: usize) -> f32 {
        // Chris Wellons's lowbias32: 32-bit steps only, so that it vectorises.
        let bits = row_key.wrapping_add((column as u32).wrapping_mul(0x9e37_79b9));
        let bits = (bits ^ (bits >> 16)).wrapping_mul(0x7feb_352d);
        let bits = (bits ^ (bits >> 15)).wrapping_mul(0x846c_a68b);
        let kept = bits ^ (bits >> 16) >= (self.rate * 2f64.powi(32)) as u32;
        if kept { (1.0 / (1.0 - self.rate)) as f32 } else { 0.0 }
    }

    /// The factors for a whole tensor of this size, `[input, rows…, column]`.
    pub fn tensor(&self, size: &[i64], like: &Tensor) -> Result<Tensor> {
        if like.device() != Device::Cpu {
            // Hashing on the host would starve a GPU; its own generator is keyed in the same way.
            tch::Cuda::manual_seed(stable_hash([self.key, self.first_input as u64]));
            return Ok(Tensor::f_ones(size, (like.kind(), like.device()))?.f_dropout(self.rate, true)?);
        }
        let (count, columns) = (size.iter().product::<i64>() as usize, size[size.len() - 1] as usize);
        let rows = count / columns / size[0] as usize;
        let mut factors = vec![0.0; count];
        for (index, row) in factors.chunks_exact_mut(columns).enumerate() {
            let key = self.row_key(index / rows, index % rows);
            row.iter_mut().enumerate().for_each(|(column, factor)| *factor = self.factor(key, column));
        }
        Ok(Tensor::f_from_slice(&factors)?.f_view(size)?.f_to_kind(like.kind())?)
    }
}
