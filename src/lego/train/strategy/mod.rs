//! Continual-learning strategies: what goes into a batch, what is added to the loss, and what happens
//! when an experience ends. All but joint training leave experience 1 exactly as it is without them.

mod attention;
mod buffer;
mod der;
mod ewc;
mod generative;
mod interface;
mod joint;
mod lwf;
mod reservoir;

pub(super) use generative::Generator;
pub(super) use interface::{Step, Strategy, numbers_in_a_chain};

use crate::lego::config::{Config, StrategyName};

struct FineTuning;

impl Strategy for FineTuning {}

pub(super) fn create(config: &Config) -> Box<dyn Strategy> {
    match config.strategy.name {
        StrategyName::None => Box::new(FineTuning),
        StrategyName::Joint => Box::new(joint::Joint),
        StrategyName::Reservoir => Box::<reservoir::Reservoir>::default(),
        StrategyName::Lwf => Box::<lwf::Lwf>::default(),
        StrategyName::Der => Box::<der::Der>::default(),
        StrategyName::Ewc => Box::<ewc::Ewc>::default(),
        StrategyName::Attention => Box::<attention::AttentionDistillation>::default(),
        StrategyName::Generative => Box::<Generator>::default(),
    }
}
