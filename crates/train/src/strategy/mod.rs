//! Continual-learning strategies: what goes into a batch, what is added to the loss, and what happens
//! when an experience ends. All but joint training and [`SelfReplay`] leave experience 1 exactly as it is without them.

mod attention;
mod buffer;
mod der;
mod ewc;
mod interface;
mod losses;
mod lwf;
mod reservoir;
mod self_replay;
mod teacher;

pub use interface::{Step, Strategy, ensure_fits};
pub use self_replay::{PretrainedStart, SelfReplay};

use crate::{Drawn, Task, config::StrategyName};
use data::Result;

struct FineTuning;

impl<T: Task> Strategy<T> for FineTuning {}

/// Stands in for a custom strategy until that is handed in. It takes no step.
struct Missing;

impl<T: Task> Strategy<T> for Missing {
    fn fill(&mut self, step: Step<'_, T>, _: &mut Vec<Drawn<T::Example>>) -> Result<()> {
        step.config().check_handed_in(false)
    }
}

pub(crate) fn create<T: Task>(task: &T) -> Result<Box<dyn Strategy<T>>> {
    Ok(match task.settings().strategy.name {
        // Joint training differs only in what is drawn, which the plan decides.
        StrategyName::None | StrategyName::Joint => Box::new(FineTuning),
        StrategyName::Reservoir => Box::<reservoir::Reservoir>::default(),
        StrategyName::Lwf => Box::<lwf::Lwf>::default(),
        StrategyName::Der => Box::<der::Der>::default(),
        StrategyName::Ewc => Box::<ewc::Ewc>::default(),
        StrategyName::Attention => Box::<attention::AttentionDistillation>::default(),
        StrategyName::Generative => task.generative_replay()?,
        StrategyName::Custom => Box::new(Missing),
    })
}
