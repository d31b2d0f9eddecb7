//! What a strategy must offer, what it is told of a step, and what all strategies share.

use ndarray::Array3;
use rand_chacha::ChaCha8Rng;

use crate::{
    Drawn, Origin, Place, Task, TrainingSets,
    config::{DeviceName, StrategyConfig},
    engine::{Batch, Engine, Loss},
    runs::Memory,
};
use data::{
    Error, Result,
    random::{Purpose, stream},
};
use model::Noise;

/// The step that is being taken.
pub struct Step<'a, T: Task> {
    pub task: &'a T,
    pub place: Place,
    /// The training sets at this step's level.
    pub sets: &'a dyn TrainingSets<T::Example>,
    /// The steps before this one.
    pub taken: u64,
    /// The curriculum's level; `None` if the examples are the full ones.
    pub level: Option<usize>,
    pub noise: Noise,
}

// Deriving these would ask that the task be `Copy`.
impl<T: Task> Copy for Step<'_, T> {}

impl<T: Task> Clone for Step<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Task> Step<'_, T> {
    pub fn config(&self) -> &StrategyConfig {
        self.task.settings().strategy
    }

    pub fn example(&self, origin: Origin) -> Result<T::Example> {
        self.sets.example(origin, self.taken)
    }

    pub fn random(&self, purpose: Purpose) -> ChaCha8Rng {
        stream(self.task.settings().seed, purpose, [self.taken, 0])
    }

    /// How many of a batch's examples are kept. The rest are replaced, so that a step costs the same.
    pub fn staying(&self, batch: usize) -> usize {
        let replaced = self.config().replaced(batch);
        if self.place.experience == 0 { batch } else { batch.saturating_sub(replaced).max(1) }
    }

    /// Whether the model is one of our own encoders, whose inputs have one length and whose classes are few.
    pub fn trains_encoder(&self) -> bool {
        self.task.settings().model.is_some()
    }

    /// Whether to give a loss as [`Loss::Custom`], which the fused engine takes within its one pass. Any other model,
    /// and any GPU, is better served by [`Loss::OnLogits`].
    pub fn takes_losses_on_host(&self) -> bool {
        self.trains_encoder() && self.task.settings().compute.device == DeviceName::Cpu
    }

    /// Examples as a batch, and the origin of each.
    pub fn encode(&self, drawn: &[Drawn<T::Example>]) -> Result<(Batch, Vec<Option<Origin>>)> {
        let (examples, origins): (Vec<_>, _) =
            drawn.iter().map(|one| (one.example.clone(), one.origin)).unzip();
        Ok((self.sets.encode(&examples)?, origins))
    }

    /// Sets the engine's gradient to that of a loss on the supervised read-outs, with the step's noise.
    pub fn backward(&self, engine: &mut dyn Engine, batch: &Batch, loss: Loss<'_>) -> Result<()> {
        engine.backward(batch, self.sets.supervised(), loss, self.noise)
    }
}

/// Its methods stand in the order in which a step calls them.
pub trait Strategy<T: Task> {
    /// The first step of an experience is about to be taken.
    fn begin_experience(&mut self, _step: Step<'_, T>, _engine: &mut dyn Engine) -> Result<()> {
        Ok(())
    }

    /// Changes the examples that were drawn.
    fn fill(&mut self, _step: Step<'_, T>, _drawn: &mut Vec<Drawn<T::Example>>) -> Result<()> {
        Ok(())
    }

    /// Makes the batch, and gives each input's origin. A strategy that does not know the task's examples changes them here.
    fn encode(
        &mut self,
        step: Step<'_, T>,
        _engine: &mut dyn Engine,
        drawn: &[Drawn<T::Example>],
    ) -> Result<(Batch, Vec<Option<Origin>>)> {
        step.encode(drawn)
    }

    /// Sets the engine's gradient.
    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        step.backward(engine, batch, Loss::CrossEntropy)
    }

    /// Whether the strategy must see this step's logits, for which a GPU has to wait.
    fn needs_logits(&self) -> bool {
        false
    }

    /// Sees a step's examples after its update; with their logits from before it, if it needs them.
    fn observe(
        &mut self,
        _step: Step<'_, T>,
        _drawn: &[Drawn<T::Example>],
        _logits: Option<&Array3<f32>>,
    ) -> Result<()> {
        Ok(())
    }

    /// The last step of an experience has been taken, and another follows.
    fn end_experience(&mut self, _step: Step<'_, T>, _engine: &mut dyn Engine) -> Result<()> {
        Ok(())
    }

    /// The strategy's whole state.
    fn save(&self) -> Result<Memory> {
        Ok(Memory::default())
    }

    /// Goes back to a saved state.
    fn restore(&mut self, _task: &T, _engine: &dyn Engine, _memory: Memory) -> Result<()> {
        Ok(())
    }

    /// How many numbers the strategy carries between experiences, apart from the examples of `Plan::shares`.
    fn numbers_kept(&self, _task: &T) -> usize {
        0
    }
}

/// Refuses a saved state that does not have the form which the strategy gave it.
pub fn ensure_fits(fits: bool) -> Result<()> {
    let problem = "the saved state of the strategy does not fit this run; restore the run's resume/ folder";
    fits.then_some(()).ok_or_else(|| Error::Failed(problem.into()))
}
