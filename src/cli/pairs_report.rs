// MOVED: super::pairs_report=crate::jobs::causal
pub use crate::jobs::causal::{estimate, interval};
