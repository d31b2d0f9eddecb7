//! Whether a skill that a later model has lost is erased, or only hidden.
//!
//! A [`Judge`] takes the two models of an [`interp::diff::Diff`], and runs five tests of rising strength. Each test is
//! also run on a control, a model that never knew the skill, and only the margin over the control counts. The
//! [`thresholds`] then give a [`Verdict`].

mod circuit;
mod control;
mod evidence;
mod exam;
mod judge;
mod probe;
mod relearn;
mod sentences;
pub mod thresholds;
mod weights;

pub use control::snapshot_before;
pub use evidence::{CircuitEvidence, CurvePoint, Evidence, PutBack, Test, TestRow};
pub use judge::{Judge, Plan};
pub use thresholds::{Trace, Verdict};
