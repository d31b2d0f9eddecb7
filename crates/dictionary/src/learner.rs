//! One dictionary in training: its first weights, a step of Adam, and the revival of dead features.

use rand::{RngExt, seq::index};
use rand_distr::{Exp1, StandardNormal};
use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};

use crate::{
    Architecture, Engine, Parts, Settings, Vectors, Weights,
    gradient::Step,
    vectors::{Scaling, padded},
    weights::{row_lengths, unit_rows},
};
use data::{
    Error, Result,
    options::option,
    random::{Purpose, stream},
};
use interp::dictionary::{SparseCoder, Sparsity};
use kernels::{
    Optimizer, OptimizerState, UpdateRule,
    rule::BETAS,
    sparse_coder::{CoderOutcome, Selection},
    update_on_host,
};
use model::convert::host_values;

const ADAM: UpdateRule =
    UpdateRule { optimizer: Optimizer::Adam, clip: 0.0, weight_decay: 0.0, betas: BETAS };
/// A feature is dead once it has been off for as many tokens as the average feature is active at this many times...
const DEAD_AFTER_ACTIVATIONS: usize = 200;
/// ...and for this share of the steps, so that a long run keeps its rare features.
const DEAD_AFTER_SHARE: f64 = 0.025;
/// A feature that was revived after this share of the steps would have no time to settle.
const LAST_REVIVAL: f64 = 0.75;
/// The length of a revived feature's row in the encoder. Longer ones crowd out the trained features, and shorter ones
/// are seldom chosen.
const REVIVED_LENGTH: f64 = 0.5;
/// Frequencies are counted after this share of the steps.
const FIRST_COUNTED: f64 = 0.9;
/// The weight of one batch in BatchTopK's running threshold.
const THRESHOLD_RATE: f32 = 0.05;
const CURVE_POINTS: u64 = 100;

/// What a learner has seen so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// For each stretch of steps, the number of steps and the sum of their losses.
    stretches: Vec<(u64, f64)>,
    /// For each feature, the steps since it was last active or revived.
    idle_steps: Vec<u64>,
    /// For each feature, the tokens at which it was active in the last tenth of the steps.
    counts: Vec<u64>,
    counted_tokens: u64,
    /// The running mean of each batch's smallest activation.
    threshold: Option<f32>,
    /// How many times a dead feature was given a new direction.
    pub revived: usize,
}

impl History {
    /// The steps at the end of each stretch of training, and the share of the variance explained within the stretch.
    pub fn curve(&self) -> Vec<(u64, f64)> {
        let point = |done: &mut u64, &(steps, sum): &(u64, f64)| {
            *done += steps;
            Some((*done, 1.0 - sum / steps as f64))
        };
        self.stretches.iter().scan(0, point).collect()
    }

    /// For each feature, the share of the tokens at which it was active in the last tenth of the steps.
    pub fn frequencies(&self) -> Vec<f64> {
        self.counts.iter().map(|&count| count as f64 / self.counted_tokens as f64).collect()
    }

    pub(crate) fn has_features(&self, features: usize) -> bool {
        [self.idle_steps.len(), self.counts.len()] == [features; 2]
    }
}

/// Its vectors should have a mean of 0 and a total variance of 1. The loss is then the share of variance unexplained.
#[derive(Debug)]
pub struct Learner {
    settings: Settings,
    is_decoder_frozen: bool,
    pub weights: Weights,
    /// That of the last step.
    pub gradient: Weights,
    pub(crate) optimizer: OptimizerState,
    pub history: History,
    /// The last batch's smallest activation. It only saves time.
    guess: f32,
}

impl Learner {
    /// A learner whose weights are all 0.
    pub(crate) fn blank(
        settings: &Settings,
        is_decoder_frozen: bool,
        widths: [usize; 2],
        device: Device,
    ) -> Result<Self> {
        let (features, zeros) = (settings.features, || Weights::zeros(settings.features, widths, device));
        let weights = zeros()?;
        Ok(Self {
            settings: settings.clone(),
            is_decoder_frozen,
            optimizer: OptimizerState::fresh(ADAM, weights.trained(is_decoder_frozen)?.numel(), device)?,
            weights,
            gradient: zeros()?,
            history: History {
                idle_steps: vec![0; features],
                counts: vec![0; features],
                ..History::default()
            },
            guess: f32::INFINITY,
        })
    }

    /// Each feature starts near one token of the sample. A frozen decoder starts, and stays, wholly random.
    pub fn new(settings: &Settings, is_decoder_frozen: bool, sample: &Vectors) -> Result<Self> {
        let (features, device) = (settings.features, sample.inputs().device());
        let learner = Self::blank(settings, is_decoder_frozen, sample.widths, device)?;
        let mut random = stream(settings.seed, Purpose::DictionaryWeights, [0, 0]);
        let tokens = index::sample(&mut random, sample.count(), features.min(sample.count()));
        let tokens = sample.select(&Vec::from_iter(
            tokens.into_vec().into_iter().cycle().take(features).map(|token| token as i64),
        ))?;
        let mut directions = Vec::new();
        for (rows, width) in tokens.matrices.iter().zip(sample.widths) {
            let noise = Vec::<f32>::from_iter(
                (&mut random).sample_iter::<f32, _>(StandardNormal).take(features * width),
            );
            let noise = Tensor::f_from_slice(&noise)?.f_view([features as i64, -1])?.f_to_device(device)?;
            let noise = unit_rows(&noise.f_constant_pad_nd([0, padded(width) - width as i64])?)?;
            directions.push(if is_decoder_frozen {
                noise
            } else {
                unit_rows(&noise.f_add(&unit_rows(rows)?)?)?
            });
        }
        let Parts { mut encoder, mut decoder, .. } = learner.weights.parts()?;
        decoder.f_copy_(&directions[directions.len() - 1])?;
        encoder.f_copy_(&directions[0])?;
        // The active features overlap, so at full length the reconstruction would overshoot.
        let batch = tokens.select(&Vec::from_iter(0..features.min(settings.batch) as i64))?;
        let outputs = learner.differentiate(&batch)?.1.f_add(batch.targets())?;
        let ratio = batch.targets().f_norm()?.f_div(&outputs.f_norm()?.f_clamp_min(1e-12)?)?;
        drop(encoder.f_mul_(&ratio.f_clamp_max(1.0)?)?);
        Ok(learner)
    }

    pub fn steps_done(&self) -> u64 {
        self.optimizer.steps
    }

    fn differentiate(&self, batch: &Vectors) -> Result<(CoderOutcome, Tensor)> {
        let selection = match (self.settings.architecture, self.settings.k) {
            (Architecture::TopK, k) => Selection::TopK(k),
            (Architecture::BatchTopK, k) => Selection::BatchTopK { k, guess: self.guess },
        };
        let step =
            Step { weights: &self.weights, batch, selection, is_decoder_frozen: self.is_decoder_frozen };
        step.differentiate(self.settings.engine, &self.gradient)
    }

    /// One step of Adam. Returns the loss before the step.
    pub fn step(&mut self, batch: &Vectors) -> Result<f64> {
        let (step, (outcome, errors)) = (self.steps_done(), self.differentiate(batch)?);
        let loss = outcome.squared_errors.iter().map(|&square| f64::from(square)).sum::<f64>()
            / batch.count() as f64;
        if !loss.is_finite() {
            let remedy = format!("lower {}, and train into a new folder", option("lr"));
            return Err(Error::Failed(format!(
                "training diverged: the loss is not finite at step {step}; {remedy}"
            )));
        }
        self.update((ADAM, self.settings.rate(step)))?;
        self.record(step, loss, &outcome);
        if !self.is_decoder_frozen && (step as f64) < LAST_REVIVAL * self.settings.steps() as f64 {
            self.revive(batch, &errors, &outcome.squared_errors)?;
        }
        Ok(loss)
    }

    fn update(&mut self, rule: (UpdateRule, f64)) -> Result<()> {
        let mut weights = self.weights.trained(self.is_decoder_frozen)?;
        let mut gradient = self.gradient.trained(self.is_decoder_frozen)?;
        if self.settings.engine == Engine::Libtorch {
            train::engine::update(rule, &gradient, &mut self.optimizer, &weights)?;
        } else {
            let (threads, gradient) = (tch::get_num_threads() as usize, host_values(&mut gradient)?);
            update_on_host(threads, rule, gradient, &mut self.optimizer, host_values(&mut weights)?)?;
        }
        if !self.is_decoder_frozen {
            let mut decoder = self.weights.parts()?.decoder;
            drop(decoder.f_div_(&row_lengths(&decoder)?)?);
        }
        Ok(())
    }

    fn record(&mut self, step: u64, loss: f64, outcome: &CoderOutcome) {
        let (history, steps) = (&mut self.history, self.settings.steps());
        match history.stretches.last_mut() {
            Some((count, sum)) if *count < steps.div_ceil(CURVE_POINTS) => {
                (*count, *sum) = (*count + 1, *sum + loss)
            }
            _ => history.stretches.push((1, loss)),
        }
        let is_counted = u64::from((step + 1) as f64 > FIRST_COUNTED * steps as f64);
        history.counted_tokens += is_counted * outcome.squared_errors.len() as u64;
        for ((idle, total), &count) in
            history.idle_steps.iter_mut().zip(&mut history.counts).zip(&outcome.counts)
        {
            *idle = if count > 0 { 0 } else { *idle + 1 };
            *total += is_counted * u64::from(count);
        }
        self.guess = outcome.smallest;
        if outcome.smallest.is_finite() {
            let before = history.threshold.unwrap_or(outcome.smallest);
            // A short run would otherwise remember its first batches.
            let rate = THRESHOLD_RATE.max(20.0 / steps as f32).min(1.0);
            history.threshold = Some(before + rate * (outcome.smallest - before));
        }
    }

    /// Turns each dead feature towards the error of one token of the batch. Tokens with large errors are likelier.
    fn revive(&mut self, batch: &Vectors, errors: &Tensor, squared_errors: &[f32]) -> Result<()> {
        let Settings { features, k, seed, .. } = self.settings;
        let patience = (DEAD_AFTER_ACTIVATIONS * features).div_ceil(k * batch.count()) as u64;
        let patience = patience.max((DEAD_AFTER_SHARE * self.settings.steps() as f64) as u64).max(10);
        let mut dead =
            Vec::from_iter((0..features).filter(|&feature| self.history.idle_steps[feature] >= patience));
        if dead.is_empty() {
            return Ok(());
        }
        // Exponential races draw without replacement, in proportion to the squared errors.
        let mut random = stream(seed, Purpose::Revival, [self.steps_done(), 0]);
        let wrong = (0_i64..).zip(squared_errors).filter(|&(_, &square)| square > 1e-12);
        let mut races =
            Vec::from_iter(wrong.map(|(token, square)| (random.sample::<f32, _>(Exp1) / square, token)));
        races.sort_by(|first, second| first.0.total_cmp(&second.0));
        dead.truncate(races.len().div_ceil(8));
        dead.iter().for_each(|&feature| self.history.idle_steps[feature] = 0);
        self.history.revived += dead.len();

        let indices = |values: Vec<i64>| Tensor::f_from_slice(&values)?.f_to_device(errors.device());
        let tokens = indices(races[..dead.len()].iter().map(|race| race.1).collect())?;
        let dead = indices(dead.iter().map(|&feature| feature as i64).collect())?;
        let missing = errors.f_index_select(0, &tokens)?.f_neg()?;
        let directions = unit_rows(&missing)?;
        let inputs = batch.inputs().f_index_select(0, &tokens)?;
        let read = if batch.is_transcoder() { unit_rows(&inputs)? } else { directions.shallow_clone() };
        let readers = read.f_mul_scalar(REVIVED_LENGTH)?;
        // At its own token, a feature's activation is at most the length of the error.
        let reached = readers.f_mul(&inputs)?.f_sum_dim_intlist(1, false, None)?;
        let biases = row_lengths(&missing)?.f_squeeze_dim(1)?.f_sub(&reached)?.f_clamp_max(0.0)?;
        let by_feature = |weights: &Weights| {
            weights.parts().map(|parts| [parts.encoder, parts.encoder_bias, parts.decoder])
        };
        for (mut part, rows) in by_feature(&self.weights)?.into_iter().zip([readers, biases, directions]) {
            drop(part.f_index_copy_(0, &dead, &rows)?);
        }
        // With a mean square of 0, Adam's next steps would be several times too long.
        let averages = self.optimizer.moments.f_chunk(2, 0)?;
        for (flat, is_square) in averages.into_iter().zip([false, true]) {
            for mut part in by_feature(&self.weights.over(flat))? {
                let value = if is_square { part.f_mean(None)?.f_double_value(&[])? } else { 0.0 };
                drop(part.f_index_fill_(0, &dead, value)?);
            }
        }
        Ok(())
    }

    /// The dictionary for vectors that have not been scaled. BatchTopK becomes one threshold for all features.
    pub(crate) fn to_coder(&self, scalings: &[Scaling]) -> Result<SparseCoder> {
        self.weights.to_coder([&scalings[0], &scalings[scalings.len() - 1]], |growth| {
            let threshold = growth * f64::from(self.history.threshold.unwrap_or(0.0));
            Ok(match self.settings.architecture {
                Architecture::TopK => Sparsity::TopK(self.settings.k),
                Architecture::BatchTopK => {
                    Sparsity::JumpRelu(self.weights.parts()?.encoder_bias.f_full_like(threshold)?)
                }
            })
        })
    }
}
