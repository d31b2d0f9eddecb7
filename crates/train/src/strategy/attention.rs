//! Attention distillation: on the new examples, every pattern is held to the old model's. The term needs
//! a gradient at hook sites, so it is taken through libtorch whatever engine trains.

use tch::{Kind, Tensor};

use super::{Step, Strategy};
use crate::{
    Task,
    config::Precision,
    engine::{Batch, Engine, LibtorchEngine, Loss, UpdateRule, model_input},
    runs::Memory,
};
use data::Result;
use model::{Encoder, Part, Site, Weights};

#[derive(Default)]
pub(super) struct AttentionDistillation {
    /// The model at the end of the last experience.
    teacher: Option<(Weights, Encoder)>,
}

/// KL(old ‖ own), as a mean over layers, inputs, heads and queries, from each layer's scores.
fn divergence(old: &[Tensor], own: &[Tensor]) -> Result<Tensor> {
    let logarithms = |scores: &[Tensor]| Tensor::f_stack(scores, 0)?.f_log_softmax(-1, Kind::Float);
    let (old, own) = (logarithms(old)?, logarithms(own)?);
    Ok(old.f_exp()?.f_mul(&old.f_sub(&own)?)?.f_sum_dim_intlist(-1, false, None)?.f_mean(None)?)
}

impl AttentionDistillation {
    fn teach_with(&mut self, task: &impl Task, weights: Weights) -> Result<()> {
        let encoder = Encoder::new(&weights, task.settings().compute.device.open()?)?;
        self.teacher = Some((weights, encoder));
        Ok(())
    }
}

impl<T: Task> Strategy<T> for AttentionDistillation {
    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        step.backward(engine, batch, Loss::CrossEntropy)?;
        let Some((_, teacher)) = &self.teacher else { return Ok(()) };
        let input = model_input(batch, batch.readouts(), teacher.device())?;
        let sites = Site::in_every_layer(Part::Scores, step.task.settings().model.layers);
        let mut learner =
            LibtorchEngine::new(&engine.weights()?, UpdateRule::PLAIN, teacher.device(), Precision::F32)?;
        learner.backward_from(|encoder| {
            let divergence = divergence(&teacher.trace(&input, &sites)?, &encoder.trace(&input, &sites)?)?;
            Ok(divergence.f_mul_scalar(step.config().weight)?)
        })?;
        engine.add_to_gradient(&learner.gradient()?)
    }

    fn end_experience(&mut self, step: Step<'_, T>, engine: &mut dyn Engine) -> Result<()> {
        self.teach_with(step.task, engine.weights()?)
    }

    fn save(&self) -> Result<Memory> {
        let values = self.teacher.as_ref().map(|(weights, _)| weights.values().to_vec());
        Ok(Memory { values: values.unwrap_or_default(), counts: Vec::new() })
    }

    fn restore(&mut self, task: &T, memory: Memory) -> Result<()> {
        self.teacher = None;
        if memory.values.is_empty() {
            Ok(())
        } else {
            self.teach_with(task, Weights::from_values(&task.shape(), memory.values)?)
        }
    }

    fn numbers_kept(&self, task: &T) -> usize {
        task.shape().parameters()
    }
}

#[test]
fn the_divergence_is_the_one_worked_by_hand() {
    // One query goes from (3/4, 1/4) to (1/2, 1/2). The other sees one key, as under a causal mask.
    let old = Tensor::from_slice(&[3f32.ln(), 0.0, 5.0, -1e30]).view([1, 1, 2, 2]);
    let own = Tensor::from_slice(&[1f32, 1.0, 2.0, -1e30]).view([1, 1, 2, 2]);
    // (0.75 ln 1.5 + 0.25 ln 0.5) / 2
    assert!((divergence(&[old], &[own]).unwrap().double_value(&[]) - 0.065_406).abs() < 1e-6);
}
