//! Interventions: ablation, patching, lenses and probes, and a verdict from them. All are hooks.
//!
//! ```
//! use lego_interp::{causal::{Algorithm, explain}, inspect::Subject, store::{Pick, Run}};
//!
//! let run = Run::open("run7")?;
//! let explanation = explain(&Subject::new(&run, Pick::Step(0), None)?, 64)?;
//! assert_eq!(explanation.verdict, Algorithm::NotLearned);
//! # Ok::<(), lego_interp::Error>(())
//! ```

pub(crate) mod probe;
mod replace;

pub use replace::Replace;

pub use crate::released::causal::*;
