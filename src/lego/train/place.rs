//! Where a step falls in a run.

/// The place of one step. Everything counts from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub experience: usize,
    /// Counted across experiences.
    pub epoch: usize,
    pub step_in_experience: u64,
    pub ends_epoch: bool,
    pub ends_experience: bool,
}
