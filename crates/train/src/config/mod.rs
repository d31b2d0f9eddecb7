//! The settings that every task has.

mod check;
mod per_experience;
mod run_config;
mod sections;
mod strategy;

pub use check::{MAX_COUNT, MAX_TEST_EXAMPLES, check_range};
pub use kernels::Optimizer;
pub use per_experience::PerExperience;
pub use run_config::{EncoderRunConfig, Experience, RunConfig, Settings};
pub use sections::{
    ComputeConfig, DeviceName, EngineChoice, InitConfig, Precision, RecordConfig, Schedule, TrainConfig,
};
pub use strategy::{StrategyConfig, StrategyName};
