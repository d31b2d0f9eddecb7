//! Attention distillation: on the new examples, every pattern is held to the old model's. The term needs
//! a gradient at hook sites, so it is taken through libtorch whatever engine trains.

use tch::Tensor;

use super::{
    Step, Strategy,
    losses::{divergences, sum_over_rows},
    teacher::Teacher,
};
use crate::{
    Task,
    engine::{Batch, Engine, Loss, model_input, pieces},
    runs::Memory,
};
use data::Result;
use model::{Part, Site, convert::to_tensor};

#[derive(Default)]
pub(super) struct AttentionDistillation {
    /// The model at the end of the last experience.
    teacher: Teacher,
}

/// `share` times KL(old ‖ own) of each layer's scores, summed over layers, heads and each input's `lengths` queries.
fn divergence(old: &[Tensor], own: &[Tensor], lengths: &[usize], share: f32) -> Result<Tensor> {
    let (inputs, heads, queries, _) = own[0].size4()?;
    let shape = (inputs as usize, heads as usize, queries as usize);
    let shares = ndarray::Array3::from_shape_fn(
        shape,
        |(input, _, query)| if query < lengths[input] { share } else { 0.0 },
    );
    let shares = to_tensor(shares.view(), own[0].device())?.f_view([-1])?;
    let of_layer = |(old, own): (&Tensor, &Tensor)| {
        let old = old.f_flatten(0, 2)?;
        sum_over_rows(&own.f_flatten(0, 2)?, |rows, own| {
            Ok(divergences(&rows.of(&old)?, own)?.f_mul(&rows.of(&shares)?)?)
        })
    };
    Ok(Tensor::f_stack(&old.iter().zip(own).map(of_layer).collect::<Result<Vec<_>>>()?, 0)?.f_sum(None)?)
}

impl<T: Task> Strategy<T> for AttentionDistillation {
    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        step.backward(engine, batch, Loss::CrossEntropy)?;
        let Some(teacher) = self.teacher.weights().map(model::Trainable::model) else { return Ok(()) };
        let sites = Site::in_every_layer(Part::Scores, teacher.layers());
        let queries = teacher.layers() * teacher.heads() * batch.lengths.iter().sum::<usize>();
        let share = step.config().weight as f32 / queries as f32;
        let whole = std::iter::once(0..batch.inputs());
        for inputs in if step.trains_encoder() { whole.collect() } else { pieces(teacher, batch)? } {
            let piece = batch.select(&Vec::from_iter(inputs));
            let input = model_input(&piece, piece.readouts(), teacher.device())?;
            let old = teacher.trace(&input, &sites)?;
            engine.add_gradient_of(&mut |model| {
                divergence(&old, &model.trace(&input, &sites)?, &piece.lengths, share)
            })?;
        }
        Ok(())
    }

    fn end_experience(&mut self, _: Step<'_, T>, engine: &mut dyn Engine) -> Result<()> {
        self.teacher.copy(engine)
    }

    fn save(&self) -> Result<Memory> {
        Ok(self.teacher.save())
    }

    fn restore(&mut self, _: &T, engine: &dyn Engine, memory: Memory) -> Result<()> {
        Teacher::restore(engine, &memory).map(|saved| self.teacher = saved)
    }

    fn numbers_kept(&self, _: &T) -> usize {
        self.teacher.numbers()
    }
}

#[test]
fn the_divergence_is_the_one_worked_by_hand() {
    // One query goes from (3/4, 1/4) to (1/2, 1/2). The next sees one key, as under a causal mask. The last is padding.
    let old = Tensor::from_slice(&[3f32.ln(), 0.0, 5.0, -1e30, 9.0, 0.0]).view([1, 1, 3, 2]);
    let own = Tensor::from_slice(&[1f32, 1.0, 2.0, -1e30, 0.0, 9.0]).view([1, 1, 3, 2]);
    // (0.75 ln 1.5 + 0.25 ln 0.5) / 2
    assert!((divergence(&[old], &[own], &[2], 0.5).unwrap().double_value(&[]) - 0.065_406).abs() < 1e-6);
}
