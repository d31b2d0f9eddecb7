//! Online elastic weight consolidation (Schwarz et al., arXiv 1805.06370): the penalty is
//! λ/2 Σ F (θ − θ*)², with one running importance F and the weights θ* at the end of the last experience.

use tch::{Device, Kind, Tensor};

use super::{Step, Strategy, ensure_fits};
use crate::{
    Origin, Task,
    engine::{Batch, Engine, Loss},
    runs::Memory,
};
use data::Result;
use model::Noise;

/// Both are laid out like the trained weights, and `None` until an experience has ended.
#[derive(Default)]
pub(super) struct Ewc {
    importance: Option<Tensor>,
    anchor: Option<Tensor>,
}

/// Goes through rows of one length a part at a time, so that no intermediate value is as large as a model.
fn in_parts<const N: usize>(
    rows: [&Tensor; N],
    mut work: impl FnMut(&mut [Tensor; N]) -> Result<()>,
) -> Result<()> {
    let (length, size) = (rows[0].size1()?, if rows[0].device() == Device::Cpu { 1 << 18 } else { 1 << 24 });
    for first in (0..length).step_by(size as usize) {
        let mut parts = rows.map(Tensor::shallow_clone);
        for part in &mut parts {
            *part = part.f_narrow(0, first, size.min(length - first))?;
        }
        work(&mut parts)?;
    }
    Ok(())
}

impl Ewc {
    /// `squares` sums each example's squared gradient. It is scaled to a mean of 1, since its size only
    /// reflects how small the loss had become.
    fn consolidate(&mut self, squares: Tensor, weights: &Tensor, decay: f64) -> Result<()> {
        // A running sum keeps one order whatever the number of threads.
        let mut sum = Tensor::f_zeros([1], (Kind::Double, squares.device()))?;
        in_parts([&squares], |[squares]| {
            sum = Tensor::f_cat(&[&sum, squares], 0)?.f_cumsum(0, None)?.f_narrow(0, -1, 1)?;
            Ok(())
        })?;
        let mean = (sum.f_double_value(&[0])? / squares.numel() as f64).max(f64::MIN_POSITIVE);
        let importance = self.importance.take().map_or_else(|| weights.f_zeros_like(), Ok)?;
        in_parts([&importance, &squares], |[importance, squares]| {
            Ok(importance
                .f_mul_scalar_(decay)?
                .f_add_(&squares.f_div_scalar(mean)?.f_to_kind(Kind::Float)?)
                .map(drop)?)
        })?;
        drop(squares);
        let mut anchor = weights.f_empty_like()?;
        anchor.f_copy_(weights)?;
        *self = Self { importance: Some(importance), anchor: Some(anchor) };
        Ok(())
    }

    fn add_slopes(&self, weights: &Tensor, lambda: f64, gradient: &Tensor) -> Result<()> {
        let (Some(importance), Some(anchor)) = (&self.importance, &self.anchor) else { return Ok(()) };
        in_parts([gradient, importance, weights, anchor], |[gradient, importance, weights, anchor]| {
            Ok(gradient
                .f_add_(&importance.f_mul_scalar(lambda)?.f_mul_(&weights.f_sub(anchor)?)?)
                .map(drop)?)
        })
    }

    fn kept(&self) -> impl Iterator<Item = &Tensor> {
        self.importance.iter().chain(&self.anchor)
    }
}

impl<T: Task> Strategy<T> for Ewc {
    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        step.backward(engine, batch, Loss::CrossEntropy)?;
        self.add_slopes(&engine.values()?, step.config().weight, &engine.gradient()?)
    }

    fn end_experience(&mut self, step: Step<'_, T>, engine: &mut dyn Engine) -> Result<()> {
        // The old anchor makes room for the sums.
        self.anchor = None;
        let (experience, weights) = (step.place.experience, engine.values()?);
        let squares = Tensor::f_zeros(weights.size(), (Kind::Double, weights.device()))?;
        // The importance is that of the model as it is evaluated, as in Avalanche.
        let step = Step { noise: Noise::OFF, ..step };
        let examples = step.task.experiences()[experience].examples;
        for index in crate::pool::representatives(step.task, experience, step.config().samples.min(examples))
        {
            let example = step.example(Origin { experience, index })?;
            step.backward(engine, &step.sets.encode(&[example])?, Loss::CrossEntropy)?;
            engine.take_outcomes()?;
            in_parts([&squares, &engine.gradient()?], |[squares, slopes]| {
                let slopes = slopes.f_to_kind(Kind::Double)?;
                Ok(squares.f_addcmul_(&slopes, &slopes).map(drop)?)
            })?;
        }
        self.consolidate(squares, &weights, step.config().decay)
    }

    fn save(&self) -> Result<Memory> {
        Ok(Memory { values: self.kept().map(Tensor::shallow_clone).collect(), counts: Vec::new() })
    }

    fn restore(&mut self, _: &T, engine: &dyn Engine, memory: Memory) -> Result<()> {
        let (values, weights) = (memory.joined()?, engine.values()?);
        ensure_fits([0, 2 * weights.numel()].contains(&values.numel()))?;
        let halves = values.f_to_device(weights.device())?.f_chunk(2, 0)?;
        let mut halves = halves.into_iter().filter(|half| half.numel() > 0);
        *self = Self { importance: halves.next(), anchor: halves.next() };
        Ok(())
    }

    fn numbers_kept(&self, _: &T) -> usize {
        self.kept().map(Tensor::numel).sum()
    }
}

#[test]
fn the_penalty_is_the_one_worked_by_hand() {
    let slopes = |ewc: &Ewc, weights: [f32; 2]| {
        let gradient = Tensor::from_slice(&[0f32; 2]);
        ewc.add_slopes(&Tensor::from_slice(&weights), 10.0, &gradient).unwrap();
        model::convert::to_vec(&gradient).unwrap()
    };
    let mut ewc = Ewc::default();
    assert_eq!(slopes(&ewc, [2.0, -1.0]), [0.0; 2]);
    ewc.consolidate(Tensor::from_slice(&[3e-9, 1e-9]), &Tensor::from_slice(&[1f32, 1.0]), 0.5).unwrap();
    assert_eq!(slopes(&ewc, [2.0, -1.0]), [15.0, -10.0]);
    // The importances become 0.5 (1.5, 0.5) + (0, 2), about the new weights alone.
    ewc.consolidate(Tensor::from_slice(&[0.0, 7.0]), &Tensor::from_slice(&[0f32, 4.0]), 0.5).unwrap();
    assert_eq!(slopes(&ewc, [2.0, 3.0]), [15.0, -22.5]);
}
