//! What all jobs share: models, inputs, progress, and the ways to show a report.

mod inputs;
pub mod manuscript;
mod models;
mod outcome;
mod progress;
mod runs;
pub mod text;

pub use inputs::PairsInput;
pub use interp::prompts::Texts;
pub use manuscript::Manuscript;
pub(super) use models::FOR_OWN_INPUTS;
pub use models::{AnyModel, ChainOptions, InputKind, lego_snapshot, short_name};
pub use outcome::Outcome;
pub(super) use progress::announce_time;
pub use progress::{NoProgress, Progress, ProgressLog};
pub use runs::AnyRun;
