//! The loss and the gradient of a TopK sparse autoencoder or transcoder on a batch of tokens.
//!
//! Only the search for each token's largest features is dense, and it runs in low precision: `screen` rules out the
//! features that cannot be among the largest. The rest are computed in f32 and ranked by `select`. Decoding and the
//! gradients are sums over the active features. No result depends on the number of threads.

mod entries;
mod gradient;
mod precision;
mod screen;
mod select;
mod vectors;

use self::precision::{Float, Int8, Int16};
pub use self::vectors::{Matrix, WIDTH_MULTIPLE};
use crate::{dispatch::on_chosen_instructions, simd::Isa};
use data::{Result, error::require};

/// Which of the positive pre-activations stay active.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selection {
    /// The k largest of each token.
    TopK(usize),
    /// The largest of the whole batch, k for each token on average. A good `guess` of the smallest of them saves
    /// time. The result does not depend on the guess.
    BatchTopK { k: usize, guess: f32 },
}

/// One batch, and the weights. Each matrix of weights has a row for each feature.
#[derive(Clone, Copy)]
pub struct CoderBatch<'a> {
    pub inputs: Matrix<'a>,
    pub targets: Matrix<'a>,
    pub encoder: Matrix<'a>,
    pub encoder_bias: &'a [f32],
    /// Each row has length 1.
    pub decoder: Matrix<'a>,
    pub decoder_bias: &'a [f32],
    pub selection: Selection,
    /// Whether the screen may work in integers, on a processor that is faster at those.
    pub may_use_integers: bool,
}

/// Where the gradient of the mean squared length of the errors is written. Each part has the shape of its weights.
pub struct CoderGradient<'a> {
    pub encoder: &'a mut [f32],
    pub encoder_bias: &'a mut [f32],
    /// Without the part that would change a row's length. `None` for a frozen decoder.
    pub decoder: Option<&'a mut [f32]>,
    pub decoder_bias: &'a mut [f32],
    /// Each token's reconstruction minus its target.
    pub errors: &'a mut [f32],
}

#[derive(Clone, Debug, PartialEq)]
pub struct CoderOutcome {
    /// The squared length of each token's error.
    pub squared_errors: Vec<f32>,
    /// For each feature, the number of tokens at which it is active.
    pub counts: Vec<u32>,
    /// The smallest activation; infinite if no feature is active.
    pub smallest: f32,
}

/// Runs on libtorch's threads.
pub fn coder_gradient(batch: CoderBatch<'_>, gradient: CoderGradient<'_>) -> Result<CoderOutcome> {
    let CoderBatch { inputs, targets, encoder, decoder, .. } = batch;
    let (Selection::TopK(k) | Selection::BatchTopK { k, .. }) = batch.selection;
    let features = encoder.count();
    require!(
        [inputs.width, targets.width, inputs.count()] == [encoder.width, decoder.width, targets.count()]
            && [decoder.count(), batch.encoder_bias.len(), gradient.encoder_bias.len()] == [features; 3]
            && [batch.decoder_bias.len(), gradient.decoder_bias.len()] == [decoder.width; 2]
            && [gradient.encoder.len(), gradient.errors.len()]
                == [encoder.values.len(), targets.values.len()]
            && gradient.decoder.as_ref().is_none_or(|rows| rows.len() == decoder.values.len())
            && (1..=features).contains(&k),
        "the shapes of a dictionary and its batch do not match"
    );
    on_chosen_instructions!(simd => with_instructions(simd, batch, gradient))
}

fn with_instructions<S: Isa>(
    simd: S,
    batch: CoderBatch<'_>,
    gradient: CoderGradient<'_>,
) -> Result<CoderOutcome> {
    let active = match (Int8::detect::<S>(batch.inputs.width), Int16::detect::<S>()) {
        (Some(int8), _) if batch.may_use_integers => select::active(simd, int8, batch)?,
        (_, Some(int16)) if batch.may_use_integers => select::active(simd, int16, batch)?,
        _ => select::active(simd, Float, batch)?,
    };
    gradient::backward(simd, batch, &active, gradient)
}
