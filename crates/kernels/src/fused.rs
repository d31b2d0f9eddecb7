//! The fused engine: it divides a batch among workers, and sums their gradients.

use std::ops::Range;

use ndarray::{Array, Dimension, IntoDimension};
use tch::{Device, Kind, Tensor};

use crate::{
    Batch, Engine, InstructionSet, Loss, OptimizerState, Outcome, Prediction, TensorLoss, UpdateRule,
    bf16::Bf16,
    check_size,
    dispatch::in_parallel,
    encoder_share::EncoderShare,
    loss::{KnownSlopes, MeanCrossEntropy},
    network::Network,
    optimizer,
    prepared::Prepared,
    simd::Isa,
};
use data::Result;
use model::{
    Noise, Shape, Trainable, Weights,
    convert::{copy_out, host_values, to_tensor, to_vec},
};

/// Whether the engine can train with bfloat16 products on this instruction set and this processor.
pub fn has_bf16(instructions: InstructionSet) -> bool {
    instructions == InstructionSet::Avx512 && Bf16::detect().is_some()
}

/// The engine for an instruction set and a number format, unless the processor lacks them.
pub fn create(
    instructions: InstructionSet,
    in_bf16: bool,
    threads: usize,
    weights: &Weights,
    rule: UpdateRule,
) -> Option<Result<Box<dyn Engine>>> {
    let bf16 = if in_bf16 { Some(Bf16::detect().filter(|_| has_bf16(instructions))?) } else { None };
    let model = (weights, bf16);
    Some(match instructions {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => FusedEngine::boxed(pulp::x86::V4::try_new()?, threads, model, rule),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => FusedEngine::boxed(pulp::x86::V3::try_new()?, threads, model, rule),
        #[cfg(target_arch = "aarch64")]
        InstructionSet::Neon => FusedEngine::boxed(pulp::aarch64::Neon::try_new()?, threads, model, rule),
        InstructionSet::Portable => FusedEngine::boxed(pulp::Scalar128b, threads, model, rule),
        _ => return None,
    })
}

struct FusedEngine<S: Isa> {
    simd: S,
    rule: UpdateRule,
    shape: Shape,
    model: Prepared,
    /// The same weights for libtorch, over the same memory.
    live: Trainable,
    gradient: Tensor,
    state: OptimizerState,
    workers: Vec<EncoderShare<S>>,
    outcomes: Vec<Outcome>,
}

impl<S: Isa> FusedEngine<S> {
    fn boxed(
        simd: S,
        threads: usize,
        (weights, bf16): (&Weights, Option<Bf16>),
        rule: UpdateRule,
    ) -> Result<Box<dyn Engine>> {
        let (model, size) = (Prepared::new(Network::of_encoder(weights), bf16), weights.values().len());
        Ok(Box::new(Self {
            simd,
            rule,
            gradient: Tensor::f_zeros([size as i64], (Kind::Float, Device::Cpu))?,
            state: OptimizerState::fresh(rule, size, Device::Cpu)?,
            workers: (0..threads).map(|_| EncoderShare::new(simd, &model)).collect(),
            shape: weights.shape().clone(),
            live: Trainable::of_encoder(weights, model.network().values.share())?,
            model,
            outcomes: Vec::new(),
        }))
    }

    /// The kernels need a loss's gradient input by input, so a first pass only fetches the logits.
    fn backward_twice(
        &mut self,
        batch: &Batch,
        supervised: usize,
        loss: &TensorLoss<'_>,
        noise: Noise,
    ) -> Result<()> {
        self.backward(batch, supervised, Loss::CrossEntropy, noise)?;
        let Some(mut outcome) = self.outcomes.pop() else { return Ok(()) };
        let logits =
            to_tensor(outcome.logits.view(), Device::Cpu)?.f_flatten(0, 1)?.f_set_requires_grad(true)?;
        let value = loss(batch, 0, &logits)?;
        let slopes = KnownSlopes(to_vec(&Tensor::f_run_backward(&[&value], &[logits], false, false)?[0])?);
        self.backward(batch, supervised, Loss::Custom(&slopes), noise)?;
        outcome.loss = to_vec(&value)?[0];
        self.outcomes.pop();
        self.outcomes.push(outcome);
        Ok(())
    }

    /// Gives each worker a run of whole tiles, and returns how many workers had any. The division
    /// depends only on the batch size and the thread count, so sums are always taken in one order.
    fn share(
        &mut self,
        inputs: usize,
        work: impl Fn(&mut EncoderShare<S>, &Prepared, Range<usize>) + Sync,
    ) -> usize {
        self.model.refresh();
        let each = inputs.div_ceil(S::LANES).div_ceil(self.workers.len()) * S::LANES;
        let ranges = (0..inputs).step_by(each).map(|at| at..inputs.min(at + each));
        in_parallel(self.workers.iter_mut().zip(ranges), |(worker, range)| work(worker, &self.model, range));
        inputs.div_ceil(each)
    }

    /// The workers' outputs, end to end.
    fn joined<D: Dimension>(
        workers: &[EncoderShare<S>],
        shape: impl IntoDimension<Dim = D>,
        part: impl Fn(&EncoderShare<S>) -> &[f32],
    ) -> Array<f32, D> {
        let values = workers.iter().map(part).collect::<Vec<_>>().concat();
        Array::from_shape_vec(shape.into_dimension(), values).expect("workers cover each input once")
    }
}

impl<S: Isa> Engine for FusedEngine<S> {
    fn backward(&mut self, batch: &Batch, supervised: usize, loss: Loss<'_>, noise: Noise) -> Result<()> {
        batch.check(&self.shape, supervised)?;
        let cross_entropy = MeanCrossEntropy { labels: &batch.labels, supervised };
        let loss = match loss {
            Loss::CrossEntropy => &cross_entropy,
            Loss::Custom(loss) => loss,
            Loss::OnLogits(loss) => return self.backward_twice(batch, supervised, loss, noise),
        };
        self.model.is_training = true;
        let busy = self.share(batch.inputs(), |worker, model, range| {
            worker.learn(model, batch, range, supervised, loss, noise)
        });
        let workers = &mut self.workers[..busy];
        let gradient = host_values(&mut self.gradient)?;
        gradient.fill(0.0);
        workers.iter_mut().for_each(|worker| worker.worker.sums.drain_into(self.model.network(), gradient));
        self.model.unfold(gradient);
        let shape = (batch.inputs(), supervised, self.shape.classes);
        self.outcomes.push(Outcome {
            loss: workers.iter().map(|worker| worker.loss).sum(),
            logits: Self::joined(workers, shape, |worker| &worker.logits),
        });
        Ok(())
    }

    fn gradient(&self) -> Result<Tensor> {
        Ok(self.gradient.shallow_clone())
    }

    fn update(&mut self, rate: f64) -> Result<()> {
        let (gradient, weights) = (host_values(&mut self.gradient)?, self.model.values_mut());
        optimizer::update(self.simd, 1, (self.rule, rate), gradient, &mut self.state, weights)
    }

    fn take_outcomes(&mut self) -> Result<Vec<Outcome>> {
        Ok(std::mem::take(&mut self.outcomes))
    }

    fn predict(&mut self, batch: &Batch, patterns: bool) -> Result<Prediction> {
        batch.check(&self.shape, batch.readouts())?;
        self.model.is_training = false;
        let busy =
            self.share(batch.inputs(), |worker, model, range| worker.predict(model, batch, range, patterns));
        let (workers, shape) = (&self.workers[..busy], &self.shape);
        let pattern_shape = (batch.inputs(), shape.model.heads, batch.positions(), batch.positions());
        let layers = 0..if patterns { shape.model.layers } else { 0 };
        Ok(Prediction {
            logits: Self::joined(workers, (batch.inputs(), batch.readouts(), shape.classes), |worker| {
                &worker.logits
            }),
            patterns: layers
                .map(|layer| Self::joined(workers, pattern_shape, |worker| &worker.patterns[layer]))
                .collect(),
        })
    }

    fn weights(&self) -> Result<Trainable> {
        Ok(self.live.clone())
    }

    fn values(&self) -> Result<Tensor> {
        Ok(self.live.values().shallow_clone())
    }

    fn optimizer_state(&self) -> Result<OptimizerState> {
        Ok(self.state.shared())
    }

    fn restore(&mut self, values: &Tensor, state: OptimizerState) -> Result<()> {
        check_size("the saved model", values, self.gradient.numel())?;
        self.state.replace(state)?;
        copy_out(values, self.model.values_mut())
    }

    fn is_fused(&self) -> bool {
        true
    }
}

/// The kernels are the same code at every width, so this covers AVX-512's where the processor lacks it.
#[test]
fn sixteen_lanes_give_the_gradient_that_four_do() {
    for (heads, dropout) in [(1, 0.0), (3, 0.2)] {
        let model = toml::toml! {
            arch = "albert"
            layers = 2
            groups = 1
            group_blocks = 1
            heads = heads
            width = 51
            feed_forward = 70
            embedding_width = 9
            activation = "gelu"
            dropout = dropout
            attention_dropout = dropout
            classifier_dropout = 0.0
            init_std = 0.07
            norm_eps = 1e-12
            pre_norm = false
            injection = false
            causal = false
            stream_noise = 0.0
            score_noise = 0.0
        };
        let shape =
            model::Shape { model: model.try_into().unwrap(), vocabulary: 11, positions: 0, classes: 6 };
        let (weights, rule) = (Weights::random(&shape, 1), UpdateRule::PLAIN);
        let batch = Batch::new(
            Array::from_shape_fn((37, 5, 3), |(input, position, slot)| (input * position + slot) as i64 % 11),
            Array::from_shape_fn((37, 5), |(input, readout)| (input + readout) as i64 % 5),
            Array::from_shape_fn((37, 5), |(input, readout)| (input * readout) as i64 % 6),
        );
        let engines = [
            FusedEngine::boxed(pulp::Scalar512b, 2, (&weights, None), rule),
            FusedEngine::boxed(pulp::Scalar128b, 1, (&weights, None), rule),
        ];
        let [wide, narrow] = engines.map(Result::unwrap).map(|mut engine| {
            engine.backward(&batch, 4, Loss::CrossEntropy, Noise::new(1, 1)).unwrap();
            to_vec(&engine.gradient().unwrap()).unwrap()
        });
        assert!(narrow.iter().any(|slope| slope.abs() > 0.01));
        assert!(wide.iter().zip(narrow).all(|(a, b)| (a - b).abs() < 1e-5));
    }
}
