//! A text run's settings: a file, flags and `--set`, with defaults that suit the start and the data.
//!
//! ```
//! use text::ConfigBuilder;
//!
//! let builder = ConfigBuilder::new().set("experience.1.task=modular")?.set("model.arch=llama")?;
//! assert_eq!(builder.build()?.names(), ["add"]);
//! # Ok::<(), data::Error>(())
//! ```

mod builder;
pub(crate) mod defaults;
mod keys;
mod paths;
mod sections;
mod stored;

pub use builder::ConfigBuilder;
pub use keys::is_text;
pub use sections::{Config, DataFile, InitConfig, LossName, RecordConfig, TrainConfig};
