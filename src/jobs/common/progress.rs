//! Telling a user how far a job has come.

pub trait Progress {
    /// `share` of the stage that `message` names is done. A job of one stage gives an empty message.
    fn report(&self, share: f64, message: &str);
}

/// For a caller that shows no progress.
pub struct NoProgress;

impl Progress for NoProgress {
    fn report(&self, _: f64, _: &str) {}
}
