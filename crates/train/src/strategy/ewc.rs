//! Online elastic weight consolidation (Schwarz et al., arXiv 1805.06370): the penalty is
//! λ/2 Σ F (θ − θ*)², with one running importance F and the weights θ* at the end of the last experience.

use super::{Step, Strategy, ensure_fits};
use crate::{
    Origin, Task,
    engine::{Batch, Engine, Loss},
    runs::Memory,
};
use data::Result;
use model::{Noise, convert::to_vec};
use tch::Tensor;

#[derive(Default)]
pub(super) struct Ewc {
    importance: Vec<f32>,
    anchor: Vec<f32>,
}

impl Ewc {
    /// `squares` sums each example's squared gradient. It is scaled to a mean of 1, since its size only
    /// reflects how small the loss had become.
    fn consolidate(&mut self, squares: &[f64], weights: &[f32], decay: f32) {
        let mean = (squares.iter().sum::<f64>() / squares.len() as f64).max(f64::MIN_POSITIVE);
        self.importance.resize(squares.len(), 0.0);
        for (importance, square) in self.importance.iter_mut().zip(squares) {
            *importance = decay * *importance + (square / mean) as f32;
        }
        self.anchor = weights.to_vec();
    }

    fn slopes(&self, weights: &[f32], lambda: f32) -> Vec<f32> {
        let slope =
            |((weight, anchor), importance): ((&f32, &f32), &f32)| lambda * importance * (weight - anchor);
        weights.iter().zip(&self.anchor).zip(&self.importance).map(slope).collect()
    }
}

impl<T: Task> Strategy<T> for Ewc {
    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        step.backward(engine, batch, Loss::CrossEntropy)?;
        if self.anchor.is_empty() {
            return Ok(());
        }
        let slopes = self.slopes(&to_vec(&engine.values()?)?, step.config().weight as f32);
        engine.add_to_gradient(&Tensor::f_from_slice(&slopes)?)
    }

    fn end_experience(&mut self, step: Step<'_, T>, engine: &mut dyn Engine) -> Result<()> {
        let (experience, weights) = (step.place.experience, to_vec(&engine.values()?)?);
        // The importance is that of the model as it is evaluated, as in Avalanche.
        let (step, mut squares) = (Step { noise: Noise::OFF, ..step }, vec![0.0; weights.len()]);
        for index in 0..step.config().samples.min(step.task.experiences()[experience].examples) {
            let example = step.example(Origin { experience, index })?;
            step.backward(engine, &step.sets.encode(&[example])?, Loss::CrossEntropy)?;
            engine.take_outcomes()?;
            squares
                .iter_mut()
                .zip(to_vec(&engine.gradient()?)?)
                .for_each(|(sum, slope)| *sum += f64::from(slope).powi(2));
        }
        self.consolidate(&squares, &weights, step.config().decay as f32);
        Ok(())
    }

    fn save(&self) -> Result<Memory> {
        Ok(Memory {
            values: vec![Tensor::f_from_slice(&self.importance)?, Tensor::f_from_slice(&self.anchor)?],
            counts: Vec::new(),
        })
    }

    fn restore(&mut self, _: &T, engine: &dyn Engine, memory: Memory) -> Result<()> {
        let values = to_vec(&memory.joined()?)?;
        ensure_fits([0, 2 * engine.values()?.numel()].contains(&values.len()))?;
        let (importance, anchor) = values.split_at(values.len() / 2);
        *self = Self { importance: importance.to_vec(), anchor: anchor.to_vec() };
        Ok(())
    }

    fn numbers_kept(&self, _: &T) -> usize {
        2 * self.anchor.len()
    }
}

#[test]
fn the_penalty_is_the_one_worked_by_hand() {
    let mut ewc = Ewc::default();
    ewc.consolidate(&[3e-9, 1e-9], &[1.0, 1.0], 0.5);
    assert_eq!(ewc.slopes(&[2.0, -1.0], 10.0), [15.0, -10.0]);
    // The importances become 0.5 (1.5, 0.5) + (0, 2), about the new weights alone.
    ewc.consolidate(&[0.0, 7.0], &[0.0, 4.0], 0.5);
    assert_eq!(ewc.slopes(&[2.0, 3.0], 10.0), [15.0, -22.5]);
}
