//! Runs that begin with the same experiences as the run in training, and are recorded along with it.

use std::path::PathBuf;

use crate::{
    Progress, Task,
    recorder::Recorder,
    runs::{Opened, Provenance, RunWriter, SavedState},
};
use data::Result;

/// A run's recorder, and the step after which that run goes its own way.
pub struct Follower<'a, T> {
    pub recorder: Recorder<'a, T>,
    pub last_step: u64,
}

/// Locks the folders of the candidates that are at exactly the leader's state. A candidate that cannot be opened is
/// skipped: its error is reported when that run is trained itself.
pub fn followers<'a, T: Task>(
    leader: &T,
    saved: Option<&SavedState<Progress<T::Curriculum>>>,
    candidates: &[(&'a T, PathBuf)],
    provenance: &Provenance,
) -> Vec<Follower<'a, T>> {
    let step = saved.map_or(0, |saved| saved.progress.steps);
    let follow = |&(task, ref folder): &(&'a T, PathBuf)| -> Result<Option<Follower<'a, T>>> {
        let last_step = leader.shared_steps(task);
        if last_step <= step {
            return Ok(None);
        }
        let Opened::Unfinished(writer, own) =
            RunWriter::open::<Progress<T::Curriculum>>(folder, task.config(), true, provenance.clone())?
        else {
            return Ok(None);
        };
        let has_same_state = match (saved, own) {
            (Some(saved), Some(own)) => {
                saved.progress == own.progress && saved.weights.f_equal(&own.weights)?
            }
            (saved, own) => saved.is_none() && own.is_none(),
        };
        Ok(has_same_state.then(|| Follower { recorder: Recorder { task, writer: *writer }, last_step }))
    };
    candidates.iter().filter_map(|candidate| follow(candidate).ok().flatten()).collect()
}
