//! One typed function for each job. The command line and the Python package only fill in options and show reports.
//!
//! A job takes models and inputs as objects. Its options leave everything unset by default: the job applies the
//! defaults, and refuses options that conflict. Its report gives an [`Outcome`] of text, JSON and figure.

pub mod common;
mod eval;
mod predict;

pub use common::{AnyModel, ChainOptions, Manuscript, NoProgress, Outcome, PairsInput, Progress, Texts};
pub use eval::{EvalOptions, EvalReport, eval};
pub use predict::{PredictOptions, PredictReport, predict};
