//! An experience's examples: where they come from, how they are divided, and what a model makes of them.

mod config;
mod division;
mod file;
mod fit;
mod opened;
mod pairs;
mod set;
mod vocabulary;

pub use config::{ExampleFiles, ExperienceConfig, ExperienceSource};
pub use file::FileDigest;
pub use opened::{Experience, Experiences};
pub use set::{ExampleSet, Tokenized};
