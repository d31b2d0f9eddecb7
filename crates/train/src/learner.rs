//! The training loop's body: one step after another, in memory.

use ndarray::{Array3, s};
use rand::RngExt;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use crate::{
    Drawn, Place, Plan, Pool, Score, Task, TrainingSets,
    config::{Optimizer, Settings},
    engine::{self, Batch, BatchSize, Engine, LibtorchEngine, OptimizerState, UpdateRule, predicted},
    mastery::Mastery,
    runs::SavedState,
    strategy::{self, Step, Strategy},
};
use data::{
    Error, Result,
    random::{Purpose, stream},
};
use model::{Noise, Trainable, convert::is_finite};

/// Reading a step's loss makes a GPU wait. Unless something depends on the loss, it is read only at this interval.
const STEPS_BETWEEN_LOSS_CHECKS: u64 = 256;
const WARM_START_RULE: UpdateRule = UpdateRule { optimizer: Optimizer::Adam, ..UpdateRule::PLAIN };

/// All that a learner remembers, apart from weights, running averages and the strategy's memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress<Curriculum> {
    pub steps: u64,
    optimizer_steps: u64,
    curriculum: Curriculum,
    mastery: Mastery,
}

/// What a step of an experience led to.
pub struct Taken {
    pub place: Place,
    pub just_mastered: bool,
}

/// A model in training. It writes no file.
pub struct Learner<'a, T: Task> {
    task: &'a T,
    pub strategy: Box<dyn Strategy<T> + 'a>,
    pub plan: Plan,
    pool: Pool,
    sets: Box<dyn TrainingSets<T::Example> + 'a>,
    /// The curriculum's level that `sets` is for.
    level: Option<usize>,
    pub engine: Box<dyn Engine>,
    /// Holds the weights while the warm start lasts.
    warming: Option<LibtorchEngine>,
    pub progress: Progress<T::Curriculum>,
}

impl<'a, T: Task> Learner<'a, T> {
    /// A learner with a fresh optimiser, whose step count starts at `steps`.
    pub fn new(task: &'a T, weights: Trainable, steps: u64) -> Result<Self> {
        let Settings { train, compute, warm_start_steps, .. } = task.settings();
        let batch = BatchSize { inputs: train.batch, tokens: task.numbers_in_an_example() };
        let warming = || LibtorchEngine::new(weights.copy()?, WARM_START_RULE, compute);
        Ok(Self {
            task,
            strategy: strategy::create(task)?,
            plan: Plan::new(task),
            pool: Pool::new(task),
            sets: task.training_sets(None)?,
            level: None,
            warming: (steps < warm_start_steps).then(warming).transpose()?,
            engine: engine::create_for_batches(compute, weights, train.rule(), batch)?,
            progress: Progress { steps, ..Progress::default() },
        })
    }

    pub fn restore(&mut self, saved: SavedState<Progress<T::Curriculum>>) -> Result<()> {
        let optimizer = OptimizerState { steps: saved.progress.optimizer_steps, moments: saved.moments };
        self.progress = saved.progress;
        if self.progress.steps >= self.task.settings().warm_start_steps {
            self.warming = None;
        }
        match &mut self.warming {
            Some(warming) => warming.restore(&saved.weights, optimizer)?,
            None => self.engine.restore(&saved.weights, optimizer)?,
        }
        drop(saved.weights);
        self.strategy.restore(self.task, &*self.engine, saved.memory)
    }

    pub(crate) fn active_engine(&self) -> &dyn Engine {
        self.warming.as_ref().map_or(&*self.engine, |warming| warming)
    }

    /// The weights, unless training has diverged.
    pub fn weights(&self) -> Result<Trainable> {
        let weights = self.active_engine().weights()?;
        self.ensure_finite(weights.values()).map(|()| weights)
    }

    /// It shares the engine's memory.
    pub fn state(&self) -> Result<SavedState<Progress<T::Curriculum>>> {
        let OptimizerState { steps, moments } = self.active_engine().optimizer_state()?;
        let weights = self.active_engine().values()?;
        [&weights, &moments].into_iter().try_for_each(|values| self.ensure_finite(values))?;
        Ok(SavedState {
            weights,
            moments,
            memory: self.strategy.save()?,
            progress: Progress { optimizer_steps: steps, ..self.progress.clone() },
        })
    }

    fn ensure_finite(&self, values: &Tensor) -> Result<()> {
        is_finite(values)?.then_some(()).ok_or(Error::Diverged { step: self.progress.steps })
    }

    /// Takes the next step; `None` if it belonged to the warm start.
    pub fn step(&mut self) -> Result<Option<Taken>> {
        let (task, taken) = (self.task, self.progress.steps);
        self.progress.steps += 1;
        if let Some(warming) = &mut self.warming {
            task.warm_start_step(warming, taken)?;
            if self.progress.steps == task.settings().warm_start_steps {
                let values = self.weights()?.values().shallow_clone();
                let fresh =
                    OptimizerState::fresh(task.settings().train.rule(), values.numel(), values.device())?;
                self.engine.restore(&values, fresh)?;
                self.warming = None;
            }
            return Ok(None);
        }
        let place =
            self.plan.place(taken).ok_or_else(|| Error::Failed("the run has no step left to take".into()))?;
        let level = task.curriculum_level(&self.progress.curriculum, place.experience);
        if level != self.level {
            (self.sets, self.level) = (task.training_sets(level)?, level);
        }
        let step = Step { task, place, sets: &*self.sets, taken, level, noise: self.noise(taken) };
        if place.step_in_experience == 0 {
            self.strategy.begin_experience(step, &mut *self.engine)?;
        }
        let draw = |origin| Ok(Drawn { origin: Some(origin), example: step.example(origin)? });
        let mut drawn = self.pool.draw(place).into_iter().map(draw).collect::<Result<Vec<_>>>()?;
        self.strategy.fill(step, &mut drawn)?;
        let (batch, origins) = self.strategy.encode(step, &mut *self.engine, &drawn)?;
        self.strategy.backward(step, &mut *self.engine, &batch)?;
        self.engine.update(self.plan.rate(place))?;

        let progress = &mut self.progress;
        if place.step_in_experience == 0 {
            progress.mastery = Mastery::default();
        }
        let awaits_mastery = task.settings().record.mastery && progress.mastery.steps.is_none();
        let needs_logits = level.is_some() || awaits_mastery || self.strategy.needs_logits();
        let mut logits = None;
        if needs_logits || place.ends_epoch || progress.steps.is_multiple_of(STEPS_BETWEEN_LOSS_CHECKS) {
            logits = check_losses(&mut *self.engine, progress.steps)?;
        }
        if let Some(logits) = &logits {
            if level.is_some() {
                let mut score = Score::default();
                score.add(logits.view(), &batch.labels);
                T::advance_curriculum(&mut progress.curriculum, &score.accuracy());
            }
            if awaits_mastery && logits.dim().1 >= T::JUDGED_READOUT {
                let new = (0..batch.inputs()).filter(|&input| {
                    origins[input].is_some_and(|origin| origin.experience == place.experience)
                });
                let verdicts = new.map(|input| is_right(logits, &batch, input, T::JUDGED_READOUT - 1));
                progress.mastery.observe(place.step_in_experience + 1, verdicts);
            }
        }
        self.strategy.observe(step, &drawn, logits.as_ref())?;
        if place.ends_experience && progress.steps < self.plan.steps() {
            self.strategy.end_experience(step, &mut *self.engine)?;
        }
        Ok(Some(Taken { place, just_mastered: awaits_mastery && progress.mastery.steps.is_some() }))
    }

    /// The dropout and noise of the step that follows `taken` others, at the model's own depth.
    pub fn dropout(&self, taken: u64) -> Noise {
        let settings = self.task.settings();
        if taken < settings.dropout_after_steps { Noise::OFF } else { Noise::new(settings.seed, taken) }
    }

    /// The step's dropout, with its random depth and decoy layers.
    fn noise(&self, taken: u64) -> Noise {
        let Settings { seed, model, train, .. } = self.task.settings();
        let Some(model) = model else { return self.dropout(taken) };
        let mut random = stream(seed, Purpose::Depth, [taken, 0]);
        let [extra, decoy] =
            [train.extra_layers, train.decoy_layers].map(|most| random.random_range(0..=most));
        self.dropout(taken).with_depth(model.layers + extra, decoy)
    }
}

/// Checks that the loss of each step since the last check is finite. Returns the logits of the last, step `steps`.
fn check_losses(engine: &mut dyn Engine, steps: u64) -> Result<Option<Array3<f32>>> {
    let mut outcomes = engine.take_outcomes()?;
    if let Some(index) = outcomes.iter().position(|outcome| !outcome.loss.is_finite()) {
        return Err(Error::Diverged { step: steps + 1 + index as u64 - outcomes.len() as u64 });
    }
    Ok(outcomes.pop().map(|outcome| outcome.logits).filter(|logits| !logits.is_empty()))
}

fn is_right(logits: &Array3<f32>, batch: &Batch, input: usize, readout: usize) -> bool {
    predicted(&logits.slice(s![input, readout, ..]).to_vec()) as i64 == batch.labels[[input, readout]]
}
