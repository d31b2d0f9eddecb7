//! Reasons why a run has no value for a metric.

pub(super) const IMPORTED: &str = "the run was trained elsewhere, so it has no logs";
pub(super) const JOINT: &str = "joint training has no earlier and later experience";
pub(super) const UNFINISHED: &str = "the run is unfinished";
