//! Interventions: ablation, patching and lenses. An [`Experiment`] runs them on any model and pairs of prompts.

mod ablate;
mod cached_pass;
mod cells;
mod choices;
pub(crate) mod chunk;
mod experiment;
mod findings;
mod lens;
mod means;
pub mod objective;
mod patch;
mod paths;
pub mod probe;
mod replace;
mod rounding;
mod sweep;

pub use choices::{Ablation, Direction, Method, Unit};
pub use experiment::{Experiment, GapRule};
pub use findings::{Effect, Findings, Untouched};
pub use means::Means;
pub use objective::{CustomObjective, Objective};
pub use paths::Receivers;
pub use replace::Replace;
pub use sweep::{Components, Place, Sweep};
