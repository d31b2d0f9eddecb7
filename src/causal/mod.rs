//! Interventions: ablation, patching and lenses. An [`Experiment`] runs them on any model and pairs of prompts, and
//! the free functions on a LEGO run, with a verdict from them.
//!
//! ```
//! use lego_interp::{causal::{Algorithm, explain}, inspect::Subject, store::{Pick, Run}};
//!
//! let run = Run::open("run7")?;
//! let explanation = explain(&Subject::new(&run, Pick::Step(0), None)?, 64)?;
//! assert_eq!(explanation.verdict, Algorithm::NotLearned);
//! # Ok::<(), lego_interp::Error>(())
//! ```

mod ablate;
pub(crate) mod cells;
mod choices;
pub(crate) mod chunk;
mod experiment;
mod findings;
mod lens;
pub(crate) mod objective;
mod patch;
mod paths;
pub(crate) mod probe;
mod replace;
mod rounding;
pub(crate) mod run;
mod sweep;

pub use choices::{Ablation, Direction, Method, Unit};
pub use experiment::Experiment;
pub use findings::{Effect, Findings, Untouched};
pub use objective::{CustomObjective, Objective};
pub(crate) use patch::extremes;
pub(crate) use paths::MAX_PATHS;
pub use paths::Receivers;
pub use replace::Replace;
pub use sweep::{Components, Place, Sweep};

pub use crate::released::causal::*;
