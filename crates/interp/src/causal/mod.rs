//! Interventions: ablation, patching and lenses. An [`Experiment`] runs them on any model and pairs of prompts.

mod ablate;
pub mod cells;
mod choices;
pub(crate) mod chunk;
mod experiment;
mod findings;
mod lens;
pub mod objective;
mod patch;
mod paths;
pub mod probe;
mod replace;
mod rounding;
pub mod run;
mod sweep;

pub use choices::{Ablation, Direction, Method, Unit};
pub use experiment::Experiment;
pub use findings::{Effect, Findings, Untouched};
pub use objective::{CustomObjective, Objective};
pub use patch::extremes;
pub use paths::MAX_PATHS;
pub use paths::Receivers;
pub use replace::Replace;
pub use sweep::{Components, Place, Sweep};
