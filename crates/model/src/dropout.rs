//! Dropout masks and noise as a pure function of their coordinates.
//!
//! Each bit is a hash of (step's key, site, input, row, column), so both CPU engines drop the same
//! elements in whatever order they visit them, and there is no generator state to save.

use std::sync::{Mutex, PoisonError};

use rand::RngExt;
use tch::{Device, Tensor};

use super::{Arch, ModelConfig};
use data::{
    Result,
    random::{Purpose, stable_hash, stream},
};

/// The randomness of one training step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Noise {
    /// `None` if there is no dropout and no noise.
    key: Option<u64>,
    first_input: usize,
    /// The step's depth, if it is not the model's own.
    pub(super) layers: Option<usize>,
    /// The layers that run on another input before each input's own.
    pub decoy_layers: usize,
}

/// Where Hugging Face's models apply dropout, and where noise is added. Layers count from 0.
#[derive(Clone, Copy, Debug)]
pub enum DropoutSite {
    Embedding,
    Pattern(usize),
    AttentionOutput(usize),
    FeedForwardOutput(usize),
    Classifier,
    Stream(usize),
    Scores(usize),
}

/// The rate at each [`DropoutSite`]. The default drops nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dropout {
    pub embedding: f64,
    pub pattern: f64,
    pub attention_output: f64,
    pub feed_forward_output: f64,
    pub classifier: f64,
    /// These two are standard deviations.
    pub stream_noise: f64,
    pub score_noise: f64,
}

impl Dropout {
    /// One rate at the four places where GPT-2 and BERT drop.
    pub fn uniform(rate: f64) -> Self {
        Self {
            embedding: rate,
            pattern: rate,
            attention_output: rate,
            feed_forward_output: rate,
            ..Self::default()
        }
    }
}

impl From<&Dropout> for Dropout {
    fn from(rates: &Dropout) -> Self {
        *rates
    }
}

impl From<&ModelConfig> for Dropout {
    fn from(model: &ModelConfig) -> Self {
        Self {
            pattern: model.attention_dropout,
            // Hugging Face's ALBERT builds this dropout and never calls it.
            feed_forward_output: if model.arch == Arch::Albert { 0.0 } else { model.dropout },
            classifier: model.classifier_dropout,
            stream_noise: model.stream_noise,
            score_noise: model.score_noise,
            ..Self::uniform(model.dropout)
        }
    }
}

impl Noise {
    /// For a gradient of the model as it is evaluated: at its own depth, with nothing dropped or added.
    pub const OFF: Self = Self { key: None, first_input: 0, layers: None, decoy_layers: 0 };

    /// The noise of a step of a run.
    pub fn new(seed: u64, step: u64) -> Self {
        Self { key: Some(stream(seed, Purpose::Dropout, [step, 0]).random()), ..Self::OFF }
    }

    /// Sets the depth of a step. The shared block first runs `decoy_layers` times on a neighbour in the batch, without
    /// a gradient. From that state, it runs `layers` times on each input itself.
    pub fn with_depth(self, layers: usize, decoy_layers: usize) -> Self {
        Self { layers: Some(layers), decoy_layers, ..self }
    }

    pub fn layers(self, model: &ModelConfig) -> usize {
        self.layers.unwrap_or(model.layers)
    }

    /// The noise of the step's decoy layers, if it has any.
    pub fn of_decoys(self) -> Option<Self> {
        let noise =
            Self { key: self.key.map(|key| stable_hash([key])), ..self.with_depth(self.decoy_layers, 0) };
        (self.decoy_layers > 0).then_some(noise)
    }

    /// The same noise for a part of the batch that begins at this input.
    pub fn skip(self, inputs: usize) -> Self {
        Self { first_input: self.first_input + inputs, ..self }
    }

    /// The mask at a site, unless the model drops nothing there.
    pub fn mask(self, rates: impl Into<Dropout>, site: DropoutSite) -> Option<DropoutMask> {
        let rates = rates.into();
        let (kind, layer, rate) = match site {
            DropoutSite::Embedding => (0, 0, rates.embedding),
            DropoutSite::Pattern(layer) => (1, layer, rates.pattern),
            DropoutSite::AttentionOutput(layer) => (2, layer, rates.attention_output),
            DropoutSite::FeedForwardOutput(layer) => (3, layer, rates.feed_forward_output),
            DropoutSite::Classifier => (4, 0, rates.classifier),
            DropoutSite::Stream(layer) => (5, layer, rates.stream_noise),
            DropoutSite::Scores(layer) => (6, layer, rates.score_noise),
        };
        self.key.filter(|_| rate > 0.0).map(|key| DropoutMask {
            key: stable_hash([key, kind, layer as u64]),
            first_input: self.first_input,
            rate,
        })
    }
}

/// One site's mask in one step. A row is a position, or `head * positions + query` in a pattern.
#[derive(Clone, Copy, Debug)]
pub struct DropoutMask {
    key: u64,
    first_input: usize,
    rate: f64,
}

impl DropoutMask {
    #[inline(always)]
    pub fn row_key(&self, input: usize, row: usize) -> u32 {
        stable_hash([self.key, ((self.first_input + input) as u64) << 32 | row as u64]) as u32
    }

    #[inline(always)]
    fn bits(row_key: u32, column: usize) -> u32 {
        // Chris Wellons's lowbias32: 32-bit steps only, so that it vectorises.
        let bits = row_key.wrapping_add((column as u32).wrapping_mul(0x9e37_79b9));
        let bits = (bits ^ (bits >> 16)).wrapping_mul(0x7feb_352d);
        let bits = (bits ^ (bits >> 15)).wrapping_mul(0x846c_a68b);
        bits ^ (bits >> 16)
    }

    /// What to multiply one element by: 0, or 1 / (1 - rate).
    #[inline(always)]
    pub fn factor(&self, row_key: u32, column: usize) -> f32 {
        let kept = Self::bits(row_key, column) >= (self.rate * 2f64.powi(32)) as u32;
        if kept { (1.0 / (1.0 - self.rate)) as f32 } else { 0.0 }
    }

    /// What to add to one element: uniform around 0, with the rate as its standard deviation.
    #[inline(always)]
    pub fn offset(&self, row_key: u32, column: usize) -> f32 {
        Self::bits(row_key, column) as i32 as f32 * (self.reach() / 2f64.powi(31)) as f32
    }

    #[inline(always)]
    fn reach(&self) -> f64 {
        self.rate * 3f64.sqrt()
    }

    /// The factors for a whole tensor of this size, `[input, rows…, column]`.
    pub fn factors(&self, size: &[i64], like: &Tensor) -> Result<Tensor> {
        self.tensor(size, like, Self::factor, |ones| ones.f_dropout(self.rate, true))
    }

    /// The offsets for a whole tensor.
    pub fn offsets(&self, like: &Tensor) -> Result<Tensor> {
        self.tensor(&like.size(), like, Self::offset, |mut any| any.f_uniform_(-self.reach(), self.reach()))
    }

    fn tensor(
        &self,
        size: &[i64],
        like: &Tensor,
        on_host: impl Fn(&Self, u32, usize) -> f32,
        on_device: impl FnOnce(Tensor) -> std::result::Result<Tensor, tch::TchError>,
    ) -> Result<Tensor> {
        if like.device() != Device::Cpu {
            // Hashing on the host would starve a GPU; its own generator is keyed in the same way.
            let ones = Tensor::f_ones(size, (like.kind(), like.device()))?;
            return Ok(with_seed(stable_hash([self.key, self.first_input as u64]), || on_device(ones))?);
        }
        let (count, columns) = (size.iter().product::<i64>() as usize, size[size.len() - 1] as usize);
        let rows = count / columns / size[0] as usize;
        let mut values = vec![0.0; count];
        for (index, row) in values.chunks_exact_mut(columns).enumerate() {
            let key = self.row_key(index / rows, index % rows);
            row.iter_mut().enumerate().for_each(|(column, value)| *value = on_host(self, key, column));
        }
        Ok(Tensor::f_from_slice(&values)?.f_view(size)?.f_to_kind(like.kind())?)
    }
}

/// Seeds libtorch's generators and draws from them. A study's local runs share the generators, so they take turns.
fn with_seed<T>(seed: u64, draw: impl FnOnce() -> T) -> T {
    static GENERATORS: Mutex<()> = Mutex::new(());
    let _turn = GENERATORS.lock().unwrap_or_else(PoisonError::into_inner);
    tch::manual_seed(seed as i64);
    draw()
}

/// The CPU's generator stands in for CUDA's: it too is one for the whole process.
#[test]
fn runs_in_other_threads_do_not_change_a_seeded_draw() {
    let draw = |seed: u64| {
        with_seed(seed, || {
            std::thread::sleep(std::time::Duration::from_millis(5));
            Tensor::rand([1], (tch::Kind::Double, Device::Cpu)).double_value(&[0])
        })
    };
    let together =
        [1, 2, 3, 4].map(|seed| std::thread::spawn(move || draw(seed))).map(|thread| thread.join().unwrap());
    assert_eq!(together, [1, 2, 3, 4].map(draw));
    assert_ne!(together[0], together[1]);
}
