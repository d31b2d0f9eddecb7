//! The training loop's body: one step after another, in memory.

use ndarray::Array3;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::{
    curriculum::Curriculum,
    drawn::Drawn,
    mastery::{JUDGED, Mastery},
    place::Place,
    plan::Plan,
    pool::Pool,
    strategy::{self, Step, Strategy},
    warm_start,
};
use crate::lego::{
    config::Config,
    engine::{self, Engine, LibtorchEngine, OptimizerState, predicted},
    inspect::Score,
    runs::SavedState,
    task::{Batch, Vocabulary},
};
use data::{
    Error, Result,
    random::{Purpose, stream},
};
use model::{Noise, Weights};

/// All that a learner remembers, apart from weights and running averages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub steps: u64,
    pub optimizer_steps: u64,
    curriculum: Curriculum,
    pub mastery: Mastery,
}

/// What a labelled step led to.
pub(super) struct Taken {
    pub place: Place,
    pub just_mastered: bool,
}

pub(super) struct Learner {
    config: Config,
    pub strategy: Box<dyn Strategy>,
    vocabulary: Vocabulary,
    pub plan: Plan,
    pool: Pool,
    pub engine: Box<dyn Engine>,
    /// Holds the weights while the warm start lasts.
    warming: Option<LibtorchEngine>,
    pub progress: Progress,
}

impl Learner {
    /// A learner with a fresh optimiser that has taken so many steps.
    pub fn new(config: &Config, weights: &Weights, steps: u64) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            strategy: strategy::create(config),
            vocabulary: config.vocabulary(),
            plan: Plan::new(config),
            pool: Pool::new(config),
            engine: engine::create(&config.compute, weights, config.train.rule())?,
            warming: (steps < config.aids.warm_start_steps)
                .then(|| warm_start::engine(config, weights))
                .transpose()?,
            progress: Progress {
                steps,
                optimizer_steps: 0,
                curriculum: Curriculum::new(),
                mastery: Mastery::default(),
            },
        })
    }

    pub fn restore(&mut self, saved: SavedState<Progress>) -> Result<()> {
        let optimizer = OptimizerState { steps: saved.progress.optimizer_steps, moments: saved.moments };
        self.progress = saved.progress;
        self.strategy.restore(&self.config, saved.memory)?;
        if self.progress.steps >= self.config.aids.warm_start_steps {
            self.warming = None;
        }
        match &mut self.warming {
            Some(warming) => warming.restore(&saved.weights, &optimizer),
            None => self.engine.restore(&saved.weights, &optimizer),
        }
    }

    fn holder(&self) -> &dyn Engine {
        self.warming.as_ref().map_or(&*self.engine, |warming| warming)
    }

    /// The weights, unless training has diverged.
    pub fn weights(&self) -> Result<Weights> {
        let weights = self.holder().weights()?;
        self.ensure_finite(weights.values()).map(|()| weights)
    }

    pub fn state(&self) -> Result<SavedState<Progress>> {
        let OptimizerState { steps, moments } = self.holder().optimizer_state()?;
        self.ensure_finite(&moments)?;
        Ok(SavedState {
            weights: self.weights()?,
            moments,
            memory: self.strategy.save()?,
            progress: Progress { optimizer_steps: steps, ..self.progress.clone() },
        })
    }

    fn ensure_finite(&self, values: &[f32]) -> Result<()> {
        let finite = values.iter().all(|value| value.is_finite());
        finite.then_some(()).ok_or(Error::Diverged { step: self.progress.steps })
    }

    /// Takes the next step; `None` if it belonged to the warm start.
    pub fn step(&mut self) -> Result<Option<Taken>> {
        let taken = self.progress.steps;
        self.progress.steps += 1;
        if let Some(warming) = &mut self.warming {
            warm_start::step(warming, &self.config, taken)?;
            if self.progress.steps == self.config.aids.warm_start_steps {
                let weights = self.weights()?;
                let fresh = OptimizerState::fresh(self.config.train.rule(), weights.values().len());
                self.engine.restore(&weights, &fresh)?;
                self.warming = None;
            }
            return Ok(None);
        }
        let place =
            self.plan.place(taken).ok_or_else(|| Error::Failed("the run has no step left to take".into()))?;
        let config = &self.config;
        let task = &config.task;
        let growing = self.config.aids.curriculum
            && place.experience == 0
            && self.progress.curriculum.clauses < task.train_length;
        let clauses = if growing { self.progress.curriculum.clauses } else { task.train_length };
        let mut drawn = self.pool.draw(place, clauses)?;
        let sets = self.pool.sets();
        let step = Step { config, place, sets, taken, clauses, noise: noise(config, taken) };
        self.strategy.fill(step, &mut drawn)?;
        let batch = self.vocabulary.encode(&Vec::from_iter(drawn.iter().map(|one| one.chain.clone())))?;
        self.strategy.backward(step, &mut *self.engine, &batch)?;
        self.engine.update(self.plan.rate(place))?;

        if place.step_in_experience == 0 {
            self.progress.mastery = Mastery::default();
        }
        let watching = self.config.record.mastery && self.progress.mastery.steps.is_none();
        // Looking at a step's outcome makes a GPU wait, so it is put off unless something depends on it.
        let wanted = growing || watching || self.strategy.needs_logits();
        let mut logits = None;
        if wanted || place.ends_epoch || self.progress.steps.is_multiple_of(256) {
            logits = self.progress.review(&mut *self.engine, place, &batch, &drawn, (growing, watching))?;
        }
        self.strategy.observe(step, &drawn, logits.as_ref());
        if place.ends_experience && self.progress.steps < self.plan.steps() {
            self.strategy.end_experience(step, &mut *self.engine)?;
        }
        Ok(Some(Taken { place, just_mastered: watching && self.progress.mastery.steps.is_some() }))
    }
}

impl Progress {
    /// Checks the steps since the last review, learns from the last of them, and returns its logits.
    fn review(
        &mut self,
        engine: &mut dyn Engine,
        place: Place,
        batch: &Batch,
        drawn: &[Drawn],
        (growing, watching): (bool, bool),
    ) -> Result<Option<Array3<f32>>> {
        let mut outcomes = engine.take_outcomes()?;
        if let Some(index) = outcomes.iter().position(|outcome| !outcome.loss.is_finite()) {
            return Err(Error::Diverged { step: self.steps + 1 + index as u64 - outcomes.len() as u64 });
        }
        let Some(logits) = outcomes.pop().map(|outcome| outcome.logits) else { return Ok(None) };
        if growing {
            let mut score = Score::default();
            score.add(logits.view(), batch);
            self.curriculum.observe(&score.accuracy());
        }
        if watching && logits.dim().1 >= JUDGED {
            let right = |input: usize| {
                let answer = predicted(&logits.slice(ndarray::s![input, JUDGED - 1, ..]).to_vec());
                answer as i64 == batch.labels[[input, JUDGED - 1]]
            };
            let current = (0..batch.inputs()).filter(|&input| drawn[input].is_new_in(place));
            self.mastery.observe(place.step_in_experience + 1, current.map(right));
        }
        Ok(Some(logits))
    }
}

/// A step's dropout and depths.
fn noise(config: &Config, taken: u64) -> Noise {
    let mut random = stream(config.seed, Purpose::Depth, [taken, 0]);
    let [extra, decoy] =
        [config.train.extra_layers, config.train.decoy_layers].map(|most| random.random_range(0..=most));
    dropout_of_step(config, taken).with_depth(config.model.layers + extra, decoy)
}

/// The dropout and noise of the step that follows `taken` others.
pub(super) fn dropout_of_step(config: &Config, taken: u64) -> Noise {
    if taken < config.aids.dropout_after_steps { Noise::OFF } else { Noise::new(config.seed, taken) }
}
