//! A run's settings: presets, files and overrides, merged and checked once.
//!
//! ```
//! use lego::config::ConfigBuilder;
//!
//! let config = ConfigBuilder::new().set("preset=tokens")?.set("model.heads=4")?.build()?;
//! assert_eq!(config.model.feed_forward, 128);
//! # Ok::<(), data::Error>(())
//! ```

mod builder;
mod cayley_file;
mod check;
mod choices;
mod derived;
mod preset;
mod sections;

pub use builder::ConfigBuilder;
pub use choices::{GroupChoice, StoryChoice};
pub use preset::Preset;
pub use sections::{AidsConfig, Config, TaskConfig};
pub use train::config::{
    ComputeConfig, DeviceName, EngineChoice, InitConfig, Optimizer, PerExperience, Precision, RecordConfig,
    Schedule, StrategyConfig, StrategyName, TrainConfig,
};
