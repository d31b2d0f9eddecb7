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
mod check;
mod per_experience;
mod preset;
mod sections;

pub use builder::ConfigBuilder;
pub(crate) use builder::{dotted, parse_toml};
pub use per_experience::PerExperience;
pub use preset::Preset;
pub use sections::{
    AidsConfig, ComputeConfig, Config, DeviceName, EngineChoice, Optimizer, Precision, RecordConfig,
    Schedule, TaskConfig, TrainConfig,
};
