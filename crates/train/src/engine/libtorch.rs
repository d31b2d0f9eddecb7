//! The engine for any model, and the one for GPUs. Nothing in a step reads a value back from the device.

use ndarray::Array3;
use tch::{Device, Tensor};

use super::{EngineInfo, encoder_steps::EncoderSteps, fused_steps, model_steps::ModelSteps, predict, update};
use crate::config::{ComputeConfig, Precision};
use data::{Result, error::usage};
use kernels::{
    Backpropagation, Batch, Engine, Loss, OptimizerState, Outcome, Prediction, UpdateRule, Verdict,
    check_size,
};
use model::{
    Encoder, Noise, Trainable,
    convert::{host_values, to_array, to_vec},
};

/// How a batch becomes a gradient.
enum Steps {
    Encoder(Box<EncoderSteps>),
    Model(Box<ModelSteps>),
}

pub struct LibtorchEngine {
    rule: UpdateRule,
    threads: usize,
    /// In single precision, whatever the precision of the steps.
    weights: Trainable,
    steps: Steps,
    /// Takes over the steps and the judging of a small decoder.
    fused: Option<Box<dyn Backpropagation>>,
    gradient: Tensor,
    optimizer: OptimizerState,
    /// The loss and any logits of each step since the last `take_outcomes`, still on the device.
    outcomes: Vec<(Tensor, Option<Tensor>)>,
}

impl LibtorchEngine {
    /// An engine that changes these weights in place, on their device.
    pub fn new(weights: Trainable, rule: UpdateRule, compute: &ComputeConfig) -> Result<Self> {
        let (values, threads) = (weights.values(), EngineInfo::resolve(compute).threads);
        data::allocator::keep_freed_memory();
        let in_bf16 = compute.precision == Precision::Bf16;
        let steps = match weights.encoder_shape() {
            Some(shape) => Steps::Encoder(Box::new(EncoderSteps::new(shape, values, in_bf16)?)),
            None => Steps::Model(Box::new(ModelSteps::new(&weights, in_bf16)?)),
        };
        Ok(Self {
            rule,
            threads,
            steps,
            fused: None,
            gradient: values.f_zeros_like()?,
            optimizer: OptimizerState::fresh(rule, values.numel(), values.device())?,
            outcomes: Vec::new(),
            weights,
        })
    }

    /// Hands the steps of a model on the CPU to hand-written kernels.
    #[must_use]
    pub fn with_fused(self, fused: Box<dyn Backpropagation>) -> Self {
        Self { fused: Some(fused), ..self }
    }

    /// Sets the gradient to that of any scalar that is computed from an encoder, hooks included.
    pub fn backward_from(&mut self, loss: impl FnOnce(&Encoder) -> Result<Tensor>) -> Result<()> {
        let Steps::Encoder(steps) = &self.steps else {
            return Err(usage!("the model is not one of our own encoders"));
        };
        Ok(self.gradient.f_copy_(&steps.gradient_of(loss)?)?)
    }

    fn refresh_rounded_copy(&mut self) -> Result<()> {
        let rounded = match &mut self.steps {
            Steps::Encoder(steps) => &mut steps.rounded,
            Steps::Model(steps) => &mut steps.rounded,
        };
        Ok(rounded.iter_mut().try_for_each(|rounded| rounded.f_copy_(self.weights.values()))?)
    }
}

impl Engine for LibtorchEngine {
    fn backward(&mut self, batch: &Batch, supervised: usize, loss: Loss<'_>, noise: Noise) -> Result<()> {
        let outcome = match &mut self.steps {
            Steps::Encoder(steps) => {
                let (value, logits) = steps.backward(batch, supervised, loss, noise, &mut self.gradient)?;
                (value, Some(logits))
            }
            Steps::Model(steps) => {
                steps.check(batch, supervised)?;
                let (weights, gradient) = (&self.weights, &mut self.gradient);
                let fused = self.fused.as_deref_mut().filter(|_| supervised >= batch.readouts());
                let value =
                    fused.map(|fused| fused_steps::backward(fused, weights, batch, loss, noise, gradient));
                match value.transpose()?.flatten() {
                    Some(value) => (value, None),
                    None => (steps.backward(batch, supervised, loss, noise, gradient)?, None),
                }
            }
        };
        self.outcomes.push(outcome);
        Ok(())
    }

    fn gradient(&self) -> Result<Tensor> {
        Ok(self.gradient.shallow_clone())
    }

    fn update(&mut self, rate: f64) -> Result<()> {
        let (mut values, step) = (self.values()?, (self.rule, rate));
        match self.steps {
            Steps::Model(_) if values.device() == Device::Cpu => {
                let (gradient, values) = (host_values(&mut self.gradient)?, host_values(&mut values)?);
                kernels::update_on_host(self.threads, step, gradient, &mut self.optimizer, values)?;
            }
            _ => update::update(step, &self.gradient, &mut self.optimizer, &values)?,
        }
        self.refresh_rounded_copy()
    }

    fn take_outcomes(&mut self) -> Result<Vec<Outcome>> {
        let fetch = |(loss, logits): (Tensor, Option<Tensor>)| {
            let logits = logits.as_ref().map_or_else(|| Ok(Array3::zeros([0; 3])), to_array)?;
            Ok(Outcome { loss: to_vec(&loss)?[0], logits })
        };
        self.outcomes.drain(..).map(fetch).collect()
    }

    fn predict(&mut self, batch: &Batch, patterns: bool) -> Result<Prediction> {
        match &self.steps {
            Steps::Encoder(steps) => steps.predict(batch, patterns),
            Steps::Model(_) => predict::predict(self.weights.model(), batch, patterns),
        }
    }

    fn judge(&mut self, batch: &Batch) -> Result<Vec<Vec<Verdict>>> {
        let Some(fused) = self.fused.as_mut().filter(|fused| fused.has_room_for(batch)) else {
            return predict::judge(self.weights.model(), batch);
        };
        batch.check_for(self.weights.model())?;
        Ok(fused.judge(host_values(&mut self.weights.values().shallow_clone())?, batch))
    }

    fn weights(&self) -> Result<Trainable> {
        Ok(self.weights.clone())
    }

    fn values(&self) -> Result<Tensor> {
        Ok(self.weights.values().shallow_clone())
    }

    fn optimizer_state(&self) -> Result<OptimizerState> {
        Ok(self.optimizer.shared())
    }

    fn restore(&mut self, values: &Tensor, state: OptimizerState) -> Result<()> {
        check_size("the saved model", values, self.gradient.numel())?;
        self.optimizer.replace(state)?;
        self.values()?.f_copy_(values)?;
        self.refresh_rounded_copy()
    }

    fn is_fused(&self) -> bool {
        self.fused.is_some()
    }
}
