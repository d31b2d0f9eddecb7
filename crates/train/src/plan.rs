//! Where each step falls, what it draws from, and its learning rate: all a pure function of the step's number.

use std::f64::consts::PI;

use crate::{
    Task,
    config::{Schedule, StrategyName, TrainConfig},
};

/// The place of one step. Everything counts from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub experience: usize,
    /// Counted across experiences.
    pub epoch: usize,
    pub step_in_experience: u64,
    pub ends_epoch: bool,
    pub ends_experience: bool,
}

/// One experience's share of the steps.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    first_step: u64,
    first_epoch: usize,
    epochs: usize,
    epoch_steps: u64,
}

impl Stretch {
    fn end(&self) -> u64 {
        self.first_step + self.epochs as u64 * self.epoch_steps
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    train: TrainConfig,
    is_joint: bool,
    /// The size of each experience's training set.
    set_sizes: Vec<usize>,
    stretches: Vec<Stretch>,
}

impl Plan {
    pub fn new(task: &impl Task) -> Self {
        let (settings, experiences) = (task.settings(), task.experiences());
        let train = settings.train;
        let mut plan = Self {
            train: train.clone(),
            is_joint: settings.strategy.name == StrategyName::Joint,
            set_sizes: experiences.iter().map(|experience| experience.examples).collect(),
            stretches: Vec::new(),
        };
        let (mut first_step, mut first_epoch, mut slot) = (settings.warm_start_steps, 0, 0);
        for (index, experience) in experiences.iter().enumerate() {
            let epoch_steps = match train.epoch_steps {
                0 if plan.has_whole_passes() => {
                    plan.shares(index).iter().sum::<usize>().div_ceil(train.batch)
                }
                // Joint training takes as many steps as training in turn would.
                0 => experience.examples.div_ceil(train.batch),
                steps => steps,
            };
            let epochs = (slot..slot + experience.span).map(|slot| train.epochs.at(slot)).sum();
            let stretch = Stretch { first_step, first_epoch, epochs, epoch_steps: epoch_steps as u64 };
            (first_step, first_epoch, slot) = (stretch.end(), first_epoch + epochs, slot + experience.span);
            plan.stretches.push(stretch);
        }
        plan
    }

    /// How many examples of each experience are shuffled together during the experience at an index.
    pub fn shares(&self, experience: usize) -> Vec<usize> {
        if self.is_joint {
            return self.set_sizes.clone();
        }
        // Without the margin, 7% of 100 would be rounded up to 8.
        let replayed = |&size: &usize| (self.train.replay * size as f64 * (1.0 - 1e-12)).ceil() as usize;
        self.set_sizes[..experience].iter().map(replayed).chain([self.set_sizes[experience]]).collect()
    }

    /// Whether an epoch is one whole pass over the [`Plan::shares`].
    pub(crate) fn has_whole_passes(&self) -> bool {
        self.train.epoch_steps == 0 && !self.is_joint
    }

    /// All steps, those of a warm start included.
    pub fn steps(&self) -> u64 {
        self.stretches.last().map_or(0, Stretch::end)
    }

    /// The steps up to the end of the experience at an index.
    pub fn end_of(&self, experience: usize) -> u64 {
        self.stretches[experience].end()
    }

    pub fn epochs(&self) -> usize {
        self.stretches.iter().map(|stretch| stretch.epochs).sum()
    }

    /// The place of the step that follows `taken` others; `None` in the warm start or past the end.
    pub fn place(&self, taken: u64) -> Option<Place> {
        let experience =
            self.stretches.iter().position(|stretch| (stretch.first_step..stretch.end()).contains(&taken))?;
        let stretch = self.stretches[experience];
        let step = taken - stretch.first_step;
        Some(Place {
            experience,
            epoch: stretch.first_epoch + (step / stretch.epoch_steps) as usize,
            step_in_experience: step,
            ends_epoch: (step + 1).is_multiple_of(stretch.epoch_steps),
            ends_experience: taken + 1 == stretch.end(),
        })
    }

    /// The places of the experience at an index.
    pub fn places_of(&self, experience: usize) -> impl Iterator<Item = Place> {
        let stretch = self.stretches[experience];
        (stretch.first_step..stretch.end()).filter_map(|taken| self.place(taken))
    }

    /// The learning rate of a step.
    pub fn rate(&self, place: Place) -> f64 {
        let labelled_steps = self.stretches[place.experience].first_step - self.stretches[0].first_step;
        let warm_up =
            (labelled_steps + place.step_in_experience + 1) as f64 / self.train.warmup_steps.max(1) as f64;
        let schedule = match self.train.schedule {
            Schedule::Constant => 1.0,
            Schedule::Cosine => {
                (1.0 + (PI * place.epoch as f64 / self.train.cosine_epochs as f64).cos()) / 2.0
            }
        };
        self.train.lr.at(place.experience) * warm_up.min(1.0) * schedule
    }
}
