//! Interventions: ablation, patching and lenses. An [`Experiment`] runs them on any model and pairs of prompts.

mod ablate;
pub(crate) mod budget;
mod cached_pass;
mod cells;
mod choices;
pub(crate) mod chunk;
mod effects;
mod experiment;
mod features;
mod findings;
mod intervene;
mod lens;
mod means;
pub mod objective;
mod patch;
mod paths;
mod plan;
mod replace;
mod rounding;
mod sweep;
mod tokens;

pub use choices::{Ablation, Direction, Method, Unit};
pub use effects::{Effect, GroupEffect, PairEffect};
pub use experiment::{Experiment, GapRule};
pub use findings::{Findings, GroupBaseline, Untouched};
pub use means::Means;
pub use objective::{CustomObjective, Objective};
pub use paths::Receivers;
pub use plan::{Place, part_name};
pub use replace::Replace;
pub use sweep::{Components, Sweep};
pub use tokens::{Portion, Tokens};
