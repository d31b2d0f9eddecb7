//! Learning without forgetting (Li and Hoiem, arXiv 1606.09282), in the form that Avalanche gives it for
//! one head: on the new examples, the softened shares of the old classes are held to the old model's.

use ndarray::{Array2, Array3};

use super::{Step, Strategy, ensure_fits};
use crate::{
    Task,
    engine::{self, Batch, Engine, LogitLoss, Loss, UpdateRule, labelled_loss},
    runs::Memory,
};
use data::Result;
use model::Trainable;

#[derive(Default)]
pub(super) struct Lwf {
    /// The model at the end of the last experience.
    teacher: Option<Box<dyn Engine>>,
    /// The classes of the experiences that have ended.
    classes: Vec<usize>,
}

struct Distillation<'a> {
    labels: &'a Array2<i64>,
    supervised: usize,
    /// `[input, read-out, class]`.
    teacher: Array3<f32>,
    classes: &'a [usize],
    weight: f32,
    temperature: f32,
}

impl Distillation<'_> {
    /// The logarithms of the old classes' softened shares.
    fn softened(&self, logit: impl Fn(usize) -> f32) -> Vec<f32> {
        let scaled: Vec<f32> = self.classes.iter().map(|&class| logit(class) / self.temperature).collect();
        (0..scaled.len()).map(|class| -engine::cross_entropy(&scaled, class)).collect()
    }
}

impl LogitLoss for Distillation<'_> {
    fn gradient(&self, input: usize, logits: &[f32], gradient: &mut [f32]) -> f32 {
        let (width, share) =
            (logits.len() / self.supervised, 1.0 / (self.labels.nrows() * self.supervised) as f32);
        let mut loss = labelled_loss(self.labels.row(input), self.supervised, share, logits, gradient);
        for readout in 0..self.supervised {
            let own = self.softened(|class| logits[readout * width + class]);
            let old = self.softened(|class| self.teacher[[input, readout, class]]);
            for ((own, old), class) in own.into_iter().zip(old).zip(self.classes) {
                loss += share * self.weight * old.exp() * (old - own);
                gradient[readout * width + class] +=
                    share * self.weight * (own.exp() - old.exp()) / self.temperature;
            }
        }
        loss
    }
}

impl Lwf {
    fn teach_with(&mut self, task: &impl Task, weights: Trainable) -> Result<()> {
        self.teacher = Some(engine::create_for(task.settings().compute, weights, UpdateRule::PLAIN)?);
        Ok(())
    }
}

impl<T: Task> Strategy<T> for Lwf {
    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        let Some(teacher) = &mut self.teacher else {
            return step.backward(engine, batch, Loss::CrossEntropy);
        };
        let loss = Distillation {
            labels: &batch.labels,
            supervised: step.sets.supervised(),
            teacher: teacher.predict(batch, false)?.logits,
            classes: &self.classes,
            weight: step.config().weight as f32,
            temperature: step.config().temperature as f32,
        };
        step.backward(engine, batch, Loss::Custom(&loss))
    }

    fn end_experience(&mut self, step: Step<'_, T>, engine: &mut dyn Engine) -> Result<()> {
        self.classes.extend(&step.task.experiences()[step.place.experience].classes);
        self.classes.sort_unstable();
        self.classes.dedup();
        self.teach_with(step.task, engine.weights()?.copy()?)
    }

    fn save(&self) -> Result<Memory> {
        let weights = self.teacher.as_ref().map(|teacher| teacher.values()).transpose()?;
        Ok(Memory {
            values: Vec::from_iter(weights),
            counts: self.classes.iter().map(|&class| class as i64).collect(),
        })
    }

    fn restore(&mut self, task: &T, engine: &dyn Engine, memory: Memory) -> Result<()> {
        let (weights, values) = (engine.weights()?, memory.joined()?);
        let classes = weights.model().head()?.logits.weight.size()[0] as usize;
        *self = Self { teacher: None, classes: memory.counts.iter().map(|&class| class as usize).collect() };
        ensure_fits(self.classes.iter().all(|&class| class < classes))?;
        if values.numel() == 0 { Ok(()) } else { self.teach_with(task, weights.with_values(values)?) }
    }

    fn numbers_kept(&self, _: &T) -> usize {
        self.teacher.iter().flat_map(|teacher| teacher.values()).map(|values| values.numel()).sum()
    }
}

#[test]
fn the_loss_is_the_one_worked_by_hand() {
    // The learner's shares are (1/4, 1/4, 1/2), and so even between the old classes 0 and 1. At temperature 2
    // the teacher's are (3/4, 1/4), whatever it says of class 2.
    let (labels, teacher) = (ndarray::array![[2]], ndarray::array![[[2.0 * 3f32.ln(), 0.0, 50.0]]]);
    let loss = Distillation {
        labels: &labels,
        supervised: 1,
        teacher,
        classes: &[0, 1],
        weight: 4.0,
        temperature: 2.0,
    };
    let mut slopes = [0.0; 3];
    let value = loss.gradient(0, &[0.0, 0.0, 2f32.ln()], &mut slopes);
    // ln 2 + 4 (0.75 ln 1.5 + 0.25 ln 0.5)
    assert!((value - 1.216_395).abs() < 1e-5, "{value}");
    assert!(
        slopes.iter().zip([0.25 - 0.5, 0.25 + 0.5, -0.5]).all(|(a, b)| (a - b).abs() < 1e-6),
        "{slopes:?}"
    );
}
