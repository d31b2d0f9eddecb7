//! Training any model family on experiences of text, and measuring those runs.
//!
//! ```no_run
//! use std::path::Path;
//! use text::{ConfigBuilder, Run, Training};
//!
//! let folder = Path::new("checkpoints/sums");
//! let task = ConfigBuilder::new().file("sums.toml".as_ref())?.set("seed=2")?.open(folder)?;
//! Training::new(&task, folder).run(|_event, _live| Ok(()))?;
//! println!("{:?}", Run::open(folder)?.metrics()?);
//! # Ok::<(), data::Error>(())
//! ```

mod config;
mod experience;
pub mod generators;
mod run;
pub mod studies;
mod task;
mod tensorboard;
pub mod watch;

pub use config::{Config, ConfigBuilder, DataFile, InitConfig, LossName, RecordConfig, TrainConfig, is_text};
pub use experience::{
    ExampleFiles, ExampleSet, Experience, ExperienceConfig, ExperienceSource, Experiences, FileDigest,
    Tokenized,
};
pub use run::{EndScore, METRICS, OldSkill, Run};
pub use task::{Counted, DiskUse, Report, Score, TextTask, Training, readable_bytes};
pub use tensorboard::TensorBoard;
pub use train::{Addition, Event, Live};
