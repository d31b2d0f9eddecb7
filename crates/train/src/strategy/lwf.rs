//! Learning without forgetting (Li and Hoiem, arXiv 1606.09282), in the form that Avalanche gives it for
//! one head: on the new examples, the softened shares of the old classes are held to the old model's.

use std::collections::BTreeSet;

use ndarray::Array3;
use tch::Tensor;

use super::{
    Step, Strategy, ensure_fits,
    losses::{cross_entropies, divergences, row, sum_over_rows},
    teacher::Teacher,
};
use crate::{
    Origin, Task,
    engine::{self, Batch, Engine, LogitLoss, Loss, UpdateRule, labelled_loss, target_logits},
    runs::Memory,
};
use data::Result;
use model::Output;

#[derive(Default)]
pub(super) struct Lwf {
    /// The model at the end of the last experience.
    teacher: Teacher,
    /// Runs the teacher for a loss on the host.
    predictor: Option<Box<dyn Engine>>,
    /// The classes of the experiences that have ended. A language model has none, and all of its tokens count.
    classes: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Distillation<'a> {
    batch: &'a Batch,
    supervised: usize,
    classes: &'a [usize],
    weight: f32,
    temperature: f32,
}

impl Distillation<'_> {
    /// What each target's loss is multiplied by.
    fn share(&self) -> f32 {
        1.0 / super::losses::targets_of(self.batch, 0..self.batch.inputs(), self.supervised) as f32
    }

    /// The loss of a piece of the batch, from its own logits and the teacher's.
    fn of_piece(&self, piece: &Batch, own: &Tensor, old: &Tensor) -> Result<Tensor> {
        let labels = row(&piece.target_labels(self.supervised), own.device())?;
        let classes = row(&Vec::from_iter(self.classes.iter().map(|&class| class as i64)), own.device())?;
        let softened = |logits: &Tensor| {
            let of_old_classes = if self.classes.is_empty() {
                logits.shallow_clone()
            } else {
                logits.f_index_select(1, &classes)?
            };
            of_old_classes.f_div_scalar(f64::from(self.temperature))
        };
        sum_over_rows(own, |rows, own| {
            let held = divergences(&softened(&rows.of(old)?)?, &softened(own)?)?
                .f_mul_scalar(f64::from(self.weight))?;
            Ok(cross_entropies(own, &rows.of(&labels)?)?
                .f_add(&held)?
                .f_mul_scalar(f64::from(self.share()))?)
        })
    }
}

/// The same loss for [`Step::takes_losses_on_host`], with the teacher's logits as `[input, read-out, class]`.
struct OnHost<'a>(Distillation<'a>, Array3<f32>);

impl LogitLoss for OnHost<'_> {
    fn gradient(&self, input: usize, logits: &[f32], gradient: &mut [f32]) -> f32 {
        let Self(Distillation { batch, supervised, classes, weight, temperature }, teacher) = self;
        let softened = |logit: &dyn Fn(usize) -> f32| {
            let scaled: Vec<f32> = classes.iter().map(|&class| logit(class) / temperature).collect();
            Vec::from_iter((0..scaled.len()).map(|class| -engine::cross_entropy(&scaled, class)))
        };
        let (width, share) = (logits.len() / supervised, 1.0 / (batch.inputs() * supervised) as f32);
        let mut loss = labelled_loss(batch.labels.row(input), *supervised, share, logits, gradient);
        for readout in 0..*supervised {
            let own = softened(&|class| logits[readout * width + class]);
            let old = softened(&|class| teacher[[input, readout, class]]);
            for ((own, old), class) in own.into_iter().zip(old).zip(*classes) {
                loss += share * weight * old.exp() * (old - own);
                gradient[readout * width + class] += share * weight * (own.exp() - old.exp()) / temperature;
            }
        }
        loss
    }
}

impl<T: Task> Strategy<T> for Lwf {
    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        let Some(teacher) = self.teacher.weights() else {
            return step.backward(engine, batch, Loss::CrossEntropy);
        };
        let loss = Distillation {
            batch,
            supervised: step.sets.supervised(),
            classes: &self.classes,
            weight: step.config().weight as f32,
            temperature: step.config().temperature as f32,
        };
        if step.takes_losses_on_host() {
            let create =
                || engine::create_for(step.task.settings().compute, teacher.clone(), UpdateRule::PLAIN);
            let predictor = self.predictor.take().map_or_else(create, Ok)?;
            let old = self.predictor.insert(predictor).predict(batch, false)?.logits;
            return step.backward(engine, batch, Loss::Custom(&OnHost(loss, old)));
        }
        let of_piece = |piece: &Batch, _, own: &Tensor| {
            loss.of_piece(piece, own, &target_logits(teacher.model(), piece, loss.supervised)?)
        };
        step.backward(engine, batch, Loss::OnLogits(&of_piece))
    }

    fn end_experience(&mut self, step: Step<'_, T>, engine: &mut dyn Engine) -> Result<()> {
        let experience = step.place.experience;
        let ended = step.task.experiences().swap_remove(experience);
        let mut classes = BTreeSet::from_iter(self.classes.iter().chain(&ended.classes).copied());
        // A task that lists no classes for its classifier has them in its examples.
        if ended.classes.is_empty() && engine.weights()?.model().output()? == Output::SequenceLabel {
            for index in 0..ended.examples {
                let alone = step.sets.encode(&[step.example(Origin { experience, index })?])?;
                classes.extend(
                    alone.target_labels(step.sets.supervised()).into_iter().map(|label| label as usize),
                );
            }
        }
        (self.classes, self.predictor) = (classes.into_iter().collect(), None);
        self.teacher.copy(engine)
    }

    fn save(&self) -> Result<Memory> {
        Ok(Memory { counts: self.classes.iter().map(|&class| class as i64).collect(), ..self.teacher.save() })
    }

    fn restore(&mut self, _: &T, engine: &dyn Engine, memory: Memory) -> Result<()> {
        let known = 0..engine.weights()?.model().head()?.logits.weight.size()[0];
        ensure_fits(memory.counts.iter().all(|class| known.contains(class)))?;
        let classes = memory.counts.iter().map(|&class| class as usize).collect();
        *self = Self { teacher: Teacher::restore(engine, &memory)?, predictor: None, classes };
        Ok(())
    }

    fn numbers_kept(&self, _: &T) -> usize {
        self.teacher.numbers()
    }
}

#[test]
fn the_loss_is_the_one_worked_by_hand() {
    // The learner's shares are (1/4, 1/4, 1/2), and so even between the old classes 0 and 1. At temperature 2
    // the teacher's are (3/4, 1/4), whatever it says of class 2.
    let (own, old) = ([0.0, 0.0, 2f32.ln()], [2.0 * 3f32.ln(), 0.0, 50.0]);
    let batch = Batch::new(ndarray::array![[[0]]], ndarray::array![[0]], ndarray::array![[2]]);
    let loss = Distillation { batch: &batch, supervised: 1, classes: &[0, 1], weight: 4.0, temperature: 2.0 };
    let (on_host, mut slopes) = (OnHost(loss, ndarray::arr3(&[[old]])), [0.0; 3]);
    let value = on_host.gradient(0, &own, &mut slopes);
    // ln 2 + 4 (0.75 ln 1.5 + 0.25 ln 0.5)
    assert!((value - 1.216_395).abs() < 1e-5, "{value}");
    assert!(
        slopes.iter().zip([0.25 - 0.5, 0.25 + 0.5, -0.5]).all(|(a, b)| (a - b).abs() < 1e-6),
        "{slopes:?}"
    );
    let [own, old] = [own, old].map(|logits| Tensor::from_slice(&logits).view([1, 3]));
    super::losses::assert_forms_agree(&batch, &own, &on_host, &|piece, _, own| {
        loss.of_piece(piece, own, &old)
    });
}
