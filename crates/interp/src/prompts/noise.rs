//! Gaussian noise on a span's token embeddings, as the corruption of causal tracing (Meng et al., arXiv 2202.05262).

use ndarray::Array2;
use tch::{Device, Kind, Tensor};

use super::{Corruption, Pair, PairSet};
use data::{
    Result,
    random::{Purpose, stable_hash},
};
use model::{Model, convert::to_tensor};

/// One draw of the noise on one prompt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Noise {
    /// The index of the span whose tokens get it.
    pub span: usize,
    /// The standard deviation.
    pub deviation: f64,
    pub seed: u64,
    /// Which of the prompt's draws this is, from 0.
    pub draw: usize,
}

impl Noise {
    /// `scale` times the standard deviation of the entries of a model's token embeddings, as they enter the stream.
    pub fn deviation(model: &Model, scale: f64) -> Result<f64> {
        Ok(scale
            * model.embedding.scale
            * model.embedding.tokens.f_to_kind(Kind::Float)?.f_std(true)?.f_double_value(&[])?)
    }

    /// `[noised token, feature]`. It depends on the prompt's tokens, and not on the prompt's place in a file. Each
    /// number is the normal quantile of a hash, so that other programs can repeat it.
    pub fn values(&self, pair: &Pair, width: usize, device: Device) -> Result<Tensor> {
        let prompt = stable_hash(pair.clean.tokens().iter().map(|&token| u64::from(token)));
        let tokens = Vec::from_iter(pair.noised(self.span));
        let uniform = Array2::from_shape_fn((tokens.len(), width), |(place, feature)| {
            let [draw, token, feature] = [self.draw, tokens[place], feature].map(|index| index as u64);
            let hash = stable_hash([self.seed, Purpose::EmbeddingNoise as u64, prompt, draw, token, feature]);
            ((hash >> 12) as f64 + 0.5) / (1u64 << 52) as f64
        });
        let normal = to_tensor(uniform.view(), Device::Cpu)?.f_special_ndtri()?;
        Ok(normal.f_mul_scalar(self.deviation)?.f_to_kind(Kind::Float)?.f_to_device(device)?)
    }
}

impl PairSet {
    /// Each pair `draws` times over, with noise on its clean prompt in place of any corrupted prompt. Every pair must
    /// have the noise's span.
    #[must_use]
    pub fn with_noise(self, noise: Noise, draws: usize) -> Self {
        let drawn = |pair: &Pair, draw| Pair {
            corrupted: pair.clean.clone(),
            alignment: None,
            corruption: Corruption::Noise(Noise { draw, ..noise }),
            ..pair.clone()
        };
        let pairs = self.pairs.iter().flat_map(|pair| (0..draws).map(move |draw| drawn(pair, draw)));
        Self { pairs: pairs.collect(), ..self }
    }
}
