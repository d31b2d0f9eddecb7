//! Attention distillation: on the new examples, every pattern is held to the old model's. The term needs
//! a gradient at hook sites, so it is taken through libtorch whatever engine trains.

use tch::{Kind, Tensor};

use super::{Step, Strategy};
use crate::{
    Task,
    engine::{Batch, Engine, Loss, model_input},
    runs::Memory,
};
use data::Result;
use model::{Part, Site, Trainable};

#[derive(Default)]
pub(super) struct AttentionDistillation {
    /// The model at the end of the last experience.
    teacher: Option<Trainable>,
}

/// KL(old ‖ own), as a mean over layers, inputs, heads and queries, from each layer's scores.
fn divergence(old: &[Tensor], own: &[Tensor]) -> Result<Tensor> {
    let logarithms = |scores: &[Tensor]| Tensor::f_stack(scores, 0)?.f_log_softmax(-1, Kind::Float);
    let (old, own) = (logarithms(old)?, logarithms(own)?);
    Ok(old.f_exp()?.f_mul(&old.f_sub(&own)?)?.f_sum_dim_intlist(-1, false, None)?.f_mean(None)?)
}

impl<T: Task> Strategy<T> for AttentionDistillation {
    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        step.backward(engine, batch, Loss::CrossEntropy)?;
        let Some(teacher) = self.teacher.as_ref().map(Trainable::model) else { return Ok(()) };
        let input = model_input(batch, batch.readouts(), teacher.device())?;
        let sites = Site::in_every_layer(Part::Scores, teacher.layers());
        engine.add_gradient_of(&mut |model| {
            let divergence = divergence(&teacher.trace(&input, &sites)?, &model.trace(&input, &sites)?)?;
            Ok(divergence.f_mul_scalar(step.config().weight)?)
        })
    }

    fn end_experience(&mut self, _: Step<'_, T>, engine: &mut dyn Engine) -> Result<()> {
        self.teacher = Some(engine.weights()?.copy()?);
        Ok(())
    }

    fn save(&self) -> Result<Memory> {
        let values = self.teacher.iter().map(|teacher| teacher.values().shallow_clone());
        Ok(Memory { values: values.collect(), counts: Vec::new() })
    }

    fn restore(&mut self, _: &T, engine: &dyn Engine, memory: Memory) -> Result<()> {
        let values = memory.joined()?;
        self.teacher = (values.numel() > 0).then(|| engine.weights()?.with_values(values)).transpose()?;
        Ok(())
    }

    fn numbers_kept(&self, _: &T) -> usize {
        self.teacher.as_ref().map_or(0, |teacher| teacher.values().numel())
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
