//! Where each step falls, and at what learning rate: all a pure function of the step's number.

use std::f64::consts::PI;

use super::{place::Place, strategy};
use crate::lego::config::{Config, Schedule, TrainConfig};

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
pub(super) struct Plan {
    train: TrainConfig,
    stretches: Vec<Stretch>,
}

impl Plan {
    pub fn new(config: &Config) -> Self {
        let (train, strategy, mut stretches) = (config.train.clone(), strategy::create(config), Vec::new());
        let (mut first_step, mut first_epoch, mut slot) = (config.aids.warm_start_steps, 0, 0);
        for (index, experience) in config.story().experiences.iter().enumerate() {
            let whole_pass = || strategy.shares(config, index).iter().sum::<usize>().div_ceil(train.batch);
            let epoch_steps = strategy.epoch_steps(config).unwrap_or_else(whole_pass);
            let epochs = (slot..slot + experience.span).map(|slot| train.epochs.at(slot)).sum();
            let stretch = Stretch { first_step, first_epoch, epochs, epoch_steps: epoch_steps as u64 };
            (first_step, first_epoch, slot) = (stretch.end(), first_epoch + epochs, slot + experience.span);
            stretches.push(stretch);
        }
        Self { train, stretches }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ConfigBuilder;

    fn plan(settings: &[&str]) -> Plan {
        let builder =
            settings.iter().fold(ConfigBuilder::new(), |builder, setting| builder.set(setting).unwrap());
        Plan::new(&builder.build().unwrap())
    }

    #[test]
    fn the_papers_rate_follows_pytorch_to_zero_and_back() {
        let plan = plan(&["preset=paper"]);
        assert_eq!((plan.steps(), plan.epochs()), (36_000, 300));
        // CosineAnnealingLR(T_max=200) from 5e-5, after so many calls of step().
        for (epoch, expected) in
            [(0, 5e-5), (50, 4.267_766_95e-5), (100, 2.5e-5), (200, 0.0), (250, 7.322_330_47e-6)]
        {
            assert!(
                (plan.rate(plan.place(epoch * 120 + 7).unwrap()) - expected).abs() < 1e-13,
                "epoch {epoch}"
            );
        }
    }

    #[test]
    fn warm_up_happens_once_and_after_the_warm_start() {
        let plan = plan(&["preset=tokens"]);
        assert_eq!(plan.place(399), None);
        let rate = |taken| plan.rate(plan.place(taken).unwrap());
        assert_eq!([rate(400), rate(499), rate(6400)], [7e-4 * 0.01, 7e-4, 3e-4]);
    }

    #[test]
    fn the_full_story_takes_as_many_steps_as_two_experiences() {
        let steps = |story| plan(&["train.epochs=[7,3]", story]).steps();
        assert_eq!(steps("task.story=full"), steps("task.story=incremental"));
    }

    #[test]
    fn joint_training_takes_no_more_steps_than_any_other() {
        assert_eq!(plan(&["preset=paper", "strategy.name=joint"]).steps(), plan(&["preset=paper"]).steps());
    }
}
