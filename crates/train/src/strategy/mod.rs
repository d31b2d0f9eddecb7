//! Continual-learning strategies: what goes into a batch, what is added to the loss, and what happens
//! when an experience ends. All but joint training leave experience 1 exactly as it is without them.

mod attention;
mod buffer;
mod der;
mod ewc;
mod interface;
mod lwf;
mod reservoir;

pub use interface::{Step, Strategy, ensure_fits};

use crate::{Task, config::StrategyName};

struct FineTuning;

impl<T: Task> Strategy<T> for FineTuning {}

pub(crate) fn create<T: Task>(name: StrategyName) -> Box<dyn Strategy<T>> {
    match name {
        // Joint training differs only in what is drawn, which the plan decides.
        StrategyName::None | StrategyName::Joint => Box::new(FineTuning),
        StrategyName::Reservoir => Box::<reservoir::Reservoir>::default(),
        StrategyName::Lwf => Box::<lwf::Lwf>::default(),
        StrategyName::Der => Box::<der::Der>::default(),
        StrategyName::Ewc => Box::<ewc::Ewc>::default(),
        StrategyName::Attention => Box::<attention::AttentionDistillation>::default(),
        StrategyName::Generative => T::generative_replay(),
    }
}
