//! What decides a dictionary's training, and the schedule that follows from it.

use serde::Serialize;

use data::{Result, error::require, names::named_enum, options::option};

const MAX_FEATURES: usize = 1 << 20;
const MAX_TOKENS: usize = 2_000_000_000;
/// The share of the steps in which the learning rate rises, and the share in which it falls to 0.
const WARM_UP: f64 = 0.02;
const DECAY: f64 = 0.4;

named_enum! {
    /// How a dictionary keeps its activations sparse.
    pub enum Architecture as "architecture" {
        /// The k largest activations of each token.
        TopK = "topk",
        /// The largest activations of each batch, k for each token on average. Afterwards a threshold decides.
        BatchTopK = "batchtopk",
    }
}

/// What computes a step's gradient. All three agree up to rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// The sparse CPU kernels, which rule out most features in integers if the processor is faster at those.
    Kernels,
    /// The same kernels without integers.
    FloatKernels,
    /// Dense products, on any device.
    Libtorch,
}

/// The stored fields have the names of their options.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Settings {
    pub architecture: Architecture,
    pub features: usize,
    pub k: usize,
    /// The tokens of text to train on. A shorter text is repeated.
    pub tokens: usize,
    /// How many times each of those tokens is trained on.
    pub passes: usize,
    pub batch: usize,
    /// Adam's highest learning rate.
    pub lr: f64,
    pub seed: u64,
    /// The most memory for activations, in MB.
    pub buffer: usize,
    #[serde(skip)]
    pub engine: Engine,
}

impl Settings {
    pub const TOKENS: usize = 1_000_000;
    /// Running the model costs more than a step does, so its activations are used again.
    pub const PASSES: usize = 8;

    /// The defaults for a dictionary that reconstructs a site of this width.
    pub fn usual(width: usize, tokens: usize, passes: usize) -> Self {
        const FEWEST_STEPS: usize = 2000;
        let batch = (tokens.saturating_mul(passes) / FEWEST_STEPS).clamp(64, 2048);
        Self {
            architecture: Architecture::TopK,
            features: (8 * width).min(16_384),
            k: (width / 4).clamp(1, 32),
            tokens,
            passes,
            batch: 1 << batch.ilog2(),
            // Adam moves each weight by about the rate, and a row of length 1 has weights of 1 / sqrt(width).
            lr: 0.05 / (width as f64).sqrt(),
            seed: 1,
            buffer: 1000,
            engine: Engine::Kernels,
        }
    }

    pub fn check(&self) -> Result<()> {
        for (name, value, most) in [
            ("features", self.features, MAX_FEATURES),
            ("k", self.k, self.features),
            ("tokens", self.tokens, MAX_TOKENS),
            ("passes", self.passes, 10_000),
            ("batch", self.batch, 1 << 16),
            ("buffer", self.buffer, 1 << 20),
        ] {
            require!((1..=most).contains(&value), "{} must be 1 to {most}, not {value}", option(name));
        }
        require!(
            self.lr > 0.0 && self.lr <= 1.0,
            "{} must be above 0 and at most 1, not {}",
            option("lr"),
            self.lr
        );
        Ok(())
    }

    pub fn steps(&self) -> u64 {
        (self.tokens * self.passes).div_ceil(self.batch) as u64
    }

    /// The learning rate of a step, from 0.
    pub fn rate(&self, step: u64) -> f64 {
        let (step, steps) = (step as f64, self.steps() as f64);
        self.lr * ((step + 1.0) / (WARM_UP * steps)).min((steps - step) / (DECAY * steps)).min(1.0)
    }

    /// How much of a corpus is read. The training tokens are drawn from all over that part.
    pub fn tokens_to_read(&self) -> usize {
        self.tokens + (3 * self.tokens).min(16_000_000)
    }

    /// The memory of one learner: weights, gradient, Adam's two averages, and a batch.
    pub fn bytes_to_learn(&self, [input, output]: [usize; 2]) -> u128 {
        let per_token = 2 * (input + output)
            + if self.engine == Engine::Libtorch { 4 * self.features } else { 32 * self.k };
        size_of::<f32>() as u128 * (4 * self.features * (input + output) + self.batch * per_token) as u128
    }
}
