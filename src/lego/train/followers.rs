//! Runs whose first experiences are those of the run in training, and which are recorded along with it.

use std::path::PathBuf;

use super::{learner::Progress, recorder::Recorder, sharing::shared_steps};
use crate::lego::{
    config::Config,
    runs::{Opened, Provenance, RunWriter, SavedState},
};
use data::Result;

/// A run's recorder, and the step after which that run goes its own way.
pub(super) struct Follower<'a> {
    pub recorder: Recorder<'a>,
    pub last_step: u64,
}

/// Takes the folders of those candidates that stand exactly where the leader does. One that cannot be opened
/// is left alone: it says why when its own turn comes.
pub(super) fn followers<'a>(
    (leader, saved): (&Config, Option<&SavedState<Progress>>),
    candidates: &[(&'a Config, PathBuf)],
    provenance: &Provenance,
) -> Vec<Follower<'a>> {
    let step = saved.map_or(0, |saved| saved.progress.steps);
    let follow = |(config, folder): &(&'a Config, PathBuf)| -> Result<Option<Follower<'a>>> {
        let last_step = shared_steps(leader, config);
        if last_step <= step {
            return Ok(None);
        }
        let Opened::Unfinished(writer, own) =
            RunWriter::open::<Progress>(folder, config, true, provenance.clone())?
        else {
            return Ok(None);
        };
        let is_level = match (saved, own) {
            (Some(saved), Some(own)) => {
                saved.progress == own.progress && saved.weights.values() == own.weights.values()
            }
            (saved, own) => saved.is_none() && own.is_none(),
        };
        Ok(is_level.then(|| Follower { recorder: Recorder { config, writer: *writer }, last_step }))
    };
    candidates.iter().filter_map(|candidate| follow(candidate).ok().flatten()).collect()
}
