//! A run's settings: presets, files and overrides, merged and checked once.
//!
//! ```
//! use lego_interp::config::ConfigBuilder;
//!
//! let config = ConfigBuilder::new().set("preset=tokens")?.set("model.heads=4")?.build()?;
//! assert_eq!(config.model.feed_forward, 128);
//! # Ok::<(), lego_interp::Error>(())
//! ```

mod builder;
mod cayley_file;
mod check;
mod choices;
mod derived;
mod per_experience;
mod preset;
mod sections;
mod strategy;
mod toml_file;

pub use builder::ConfigBuilder;
pub use choices::{GroupChoice, StoryChoice};
pub use kernels::Optimizer;
pub use per_experience::PerExperience;
pub use preset::Preset;
pub use sections::{
    AidsConfig, ComputeConfig, Config, DeviceName, EngineChoice, InitConfig, Precision, RecordConfig,
    Schedule, TaskConfig, TrainConfig,
};
pub use strategy::{StrategyConfig, StrategyName};
pub(crate) use toml_file::{dotted, parse_toml, unquoted};
