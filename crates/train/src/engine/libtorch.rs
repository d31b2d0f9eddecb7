//! The reference engine, and the one for GPUs. Nothing in a step reads a value back from the device.

use ndarray::s;
use tch::{Device, Kind, Reduction, Tensor};

use crate::config::Precision;
use data::Result;
use kernels::{
    Batch, Engine, LogitLoss, Loss, Optimizer, OptimizerState, Outcome, Prediction, UpdateRule,
    check_gradient, rule,
};
use model::{
    Encoder, Input, Mode, Noise, Part, Recorder, Site, Weights,
    convert::{copy_out, to_array, to_tensor, to_vec},
};

/// A CPU takes a batch this many tokens at a time, which bounds the memory that autograd holds.
const CPU_TOKENS: usize = 2048;

pub struct LibtorchEngine {
    rule: UpdateRule,
    /// All weights in single precision; `encoder` shares their memory.
    flat: Tensor,
    encoder: Encoder,
    /// The weights that steps differentiate: `flat` itself, or a bfloat16 copy.
    working: Tensor,
    learner: Encoder,
    gradient: Tensor,
    /// `[moment, weight]`.
    moments: Tensor,
    steps: u64,
    /// The loss and logits of each step since the last `take_outcomes`, still on the device.
    outcomes: Vec<(Tensor, Tensor)>,
}

impl LibtorchEngine {
    pub fn new(weights: &Weights, rule: UpdateRule, device: Device, precision: Precision) -> Result<Self> {
        let flat = Tensor::f_from_slice(weights.values())?.f_to_device(device)?;
        let working = match precision {
            Precision::F32 => flat.shallow_clone(),
            Precision::Bf16 => flat.f_to_kind(Kind::BFloat16)?,
        };
        let learner = Encoder::over(weights.shape(), &working)?;
        for parameter in learner.parameters() {
            drop(parameter.f_set_requires_grad(true)?);
        }
        Ok(Self {
            rule,
            encoder: Encoder::over(weights.shape(), &flat)?,
            gradient: flat.f_zeros_like()?,
            moments: Tensor::f_zeros([rule.moments() as i64, flat.size1()?], (Kind::Float, device))?,
            flat,
            working,
            learner,
            steps: 0,
            outcomes: Vec::new(),
        })
    }

    /// Sets the gradient to that of any scalar that is computed from the encoder, hooks included.
    pub fn backward_from(&mut self, loss: impl FnOnce(&Encoder) -> Result<Tensor>) -> Result<()> {
        // Touching every parameter keeps autograd from refusing those that the loss does not reach.
        let sums = self.learner.parameters().iter().map(|parameter| parameter.f_sum(Kind::Float));
        let touch = Tensor::f_stack(&sums.collect::<std::result::Result<Vec<_>, _>>()?, 0)?.f_sum(None)?;
        self.gradient = self.differentiate(&loss(&self.learner)?.f_add(&touch.f_mul_scalar(0.0)?)?)?;
        Ok(())
    }

    fn differentiate(&self, loss: &Tensor) -> Result<Tensor> {
        let pieces = Tensor::f_run_backward(&[loss], self.learner.parameters(), false, false)?;
        let pieces =
            pieces.iter().map(|piece| piece.f_reshape([-1])).collect::<std::result::Result<Vec<_>, _>>()?;
        Ok(Tensor::f_cat(&pieces, 0)?.f_to_kind(Kind::Float)?)
    }

    /// The batch in pieces, each with the index of its first input.
    fn pieces<'a>(&self, batch: &'a Batch) -> impl Iterator<Item = (usize, Batch)> + use<'a> {
        let size = match self.flat.device() {
            Device::Cpu => (CPU_TOKENS / batch.positions()).max(1),
            _ => batch.inputs(),
        };
        let piece =
            move |first: usize| batch.select(&Vec::from_iter(first..batch.inputs().min(first + size)));
        (0..batch.inputs()).step_by(size).map(move |first| (first, piece(first)))
    }

    fn refresh_working_copy(&mut self) -> Result<()> {
        if self.working.kind() != Kind::Float {
            self.working.f_copy_(&self.flat)?;
        }
        Ok(())
    }
}

/// A scalar with the gradient that `loss` supplies at the logits, and the loss's own value.
fn surrogate(loss: &dyn LogitLoss, first: usize, logits: &Tensor) -> Result<(Tensor, Tensor)> {
    let values = to_vec(logits)?;
    let mut slopes = vec![0.0; values.len()];
    let each = values.len() / logits.size()[0] as usize;
    let inputs = values.chunks_exact(each).zip(slopes.chunks_exact_mut(each)).zip(first..);
    let value: f32 = inputs.map(|((logits, slopes), input)| loss.gradient(input, logits, slopes)).sum();
    let slopes = Tensor::f_from_slice(&slopes)?.f_view_as(logits)?.f_to_device(logits.device())?;
    Ok((logits.f_mul(&slopes)?.f_sum(None)?, Tensor::from(value)))
}

/// A batch as a model's input, read out at its first `readouts` read-outs.
pub fn model_input(batch: &Batch, readouts: usize, device: Device) -> Result<Input> {
    let readout = to_tensor(batch.readout.slice(s![.., ..readouts]), device)?;
    Ok(Input::new(to_tensor(batch.tokens.view(), device)?).with_readout(readout))
}

impl Engine for LibtorchEngine {
    fn backward(&mut self, batch: &Batch, supervised: usize, loss: Loss<'_>, noise: Noise) -> Result<()> {
        batch.check(self.encoder.shape(), supervised)?;
        let device = self.flat.device();
        let (mut values, mut all_logits) = (Vec::new(), Vec::new());
        let decoys = batch.decoys(noise);
        for (first, piece) in self.pieces(batch) {
            let input = model_input(&piece, supervised, device)?;
            let carried = decoys.as_ref().map(|(decoys, noise)| {
                let _no_gradient = tch::no_grad_guard();
                let decoys = decoys.select(&Vec::from_iter(first..first + piece.inputs()));
                self.learner
                    .last_stream(&model_input(&decoys, supervised, device)?, Mode::Train(noise.skip(first)))
            });
            let logits = self.learner.logits(&input, Mode::Train(noise.skip(first)), carried.transpose()?)?;
            let (objective, value) = match loss {
                Loss::CrossEntropy => {
                    let labels = to_tensor(piece.labels.slice(s![.., ..supervised]), device)?.f_view([-1])?;
                    let log_probabilities = logits.f_flatten(0, 1)?.f_log_softmax(1, None)?;
                    let sum = log_probabilities.f_nll_loss::<Tensor>(&labels, None, Reduction::Sum, -100)?;
                    let share = sum.f_div_scalar((batch.inputs() * supervised) as f64)?;
                    (share.shallow_clone(), share.f_detach()?)
                }
                Loss::Custom(loss) => surrogate(loss, first, &logits)?,
            };
            let gradient = self.differentiate(&objective)?;
            self.gradient = if first == 0 { gradient } else { self.gradient.f_add_(&gradient)? };
            values.push(value);
            all_logits.push(logits.f_detach()?);
        }
        self.outcomes.push((Tensor::f_stack(&values, 0)?.f_sum(None)?, Tensor::f_cat(&all_logits, 0)?));
        Ok(())
    }

    fn gradient(&self) -> Result<Vec<f32>> {
        to_vec(&self.gradient)
    }

    fn add_to_gradient(&mut self, extra: &[f32]) -> Result<()> {
        check_gradient(extra, self.flat.numel())?;
        drop(self.gradient.f_add_(&to_tensor(ndarray::aview1(extra), self.flat.device())?)?);
        Ok(())
    }

    fn update(&mut self, rate: f64) -> Result<()> {
        self.steps += 1;
        let mut gradient = self.gradient.shallow_clone();
        if self.rule.clip > 0.0 {
            let norm = gradient.f_norm()?.f_add_scalar(rule::CLIP_EPSILON)?;
            gradient =
                gradient.f_mul(&norm.f_reciprocal()?.f_mul_scalar(self.rule.clip)?.f_clamp_max(1.0)?)?;
        }
        let mean_square = |index: i64, keep: f64| {
            self.moments.f_get(index)?.f_lerp_(&gradient.f_square()?, 1.0 - keep)?.f_sqrt()
        };
        if self.rule.weight_decay > 0.0 {
            drop(self.flat.f_mul_scalar_(1.0 - rate * self.rule.weight_decay)?);
        }
        let change = match self.rule.optimizer {
            Optimizer::Sgd => gradient.f_mul_scalar(rate)?,
            Optimizer::Momentum => {
                self.moments.f_get(0)?.f_mul_scalar_(rule::MOMENTUM)?.f_add_(&gradient)?.f_mul_scalar(rate)?
            }
            Optimizer::Rmsprop => {
                let root = mean_square(0, rule::SMOOTHING)?.f_add_scalar_(rule::EPSILON)?;
                gradient.f_div(&root)?.f_mul_scalar_(rate)?
            }
            Optimizer::Adam => {
                let (first, second) = rule::corrections(self.steps);
                let mean = self.moments.f_get(0)?.f_lerp_(&gradient, 1.0 - rule::BETA1)?;
                let root = mean_square(1, rule::BETA2)?.f_add_scalar_(rule::EPSILON * second)?;
                mean.f_div(&root)?.f_mul_scalar_(rate * second / first)?
            }
        };
        drop(self.flat.f_sub_(&change)?);
        self.refresh_working_copy()
    }

    fn take_outcomes(&mut self) -> Result<Vec<Outcome>> {
        let fetch = |(loss, logits): (Tensor, Tensor)| {
            Ok(Outcome { loss: to_vec(&loss)?[0], logits: to_array(&logits)? })
        };
        self.outcomes.drain(..).map(fetch).collect()
    }

    fn predict(&mut self, batch: &Batch, patterns: bool) -> Result<Prediction> {
        batch.check(self.encoder.shape(), batch.readouts())?;
        let sites =
            Site::in_every_layer(Part::Pattern, if patterns { self.encoder.shape().model.layers } else { 0 });
        let (mut logits, mut recorders) = (Vec::new(), Vec::new());
        for (_, piece) in self.pieces(batch) {
            let (input, mut recorder) =
                (model_input(&piece, piece.readouts(), self.flat.device())?, Recorder::new(&sites));
            logits.push(match patterns {
                true => self.encoder.forward(&input, Mode::Eval, &mut recorder)?,
                false => self.encoder.logits(&input, Mode::Eval, None)?,
            });
            recorders.push(recorder);
        }
        let joined = |&site: &Site| {
            let pieces = recorders.iter().map(|recorder| recorder.get(site)).collect::<Result<Vec<_>>>()?;
            to_array(&Tensor::f_cat(&pieces, 0)?)
        };
        let patterns = sites.iter().map(joined).collect::<Result<_>>()?;
        Ok(Prediction { logits: to_array(&Tensor::f_cat(&logits, 0)?)?, patterns })
    }

    fn weights(&self) -> Result<Weights> {
        let mut weights = Weights::zeros(self.encoder.shape());
        copy_out(&self.flat, weights.values_mut())?;
        Ok(weights)
    }

    fn optimizer_state(&self) -> Result<OptimizerState> {
        Ok(OptimizerState { steps: self.steps, moments: to_vec(&self.moments)? })
    }

    fn restore(&mut self, weights: &Weights, state: &OptimizerState) -> Result<()> {
        state.check(weights, self.encoder.shape(), self.rule)?;
        self.flat.f_copy_(&Tensor::f_from_slice(weights.values())?)?;
        let moments = Tensor::f_from_slice(&state.moments)?.f_view_as(&self.moments)?;
        self.moments.f_copy_(&moments)?;
        self.steps = state.steps;
        self.refresh_working_copy()
    }
}
