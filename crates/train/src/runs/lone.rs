//! Weights between two snapshots, as a run of their own that every measuring function can open.

use std::path::Path;

use super::{Log, Snapshot, write_weights};
use crate::Moment;
use data::{
    Error, Result,
    analysis::Table,
    store::{RUN_MANIFEST, write_file, write_table},
};
use model::Weights;

/// Writes a run that has the config of the one in `run`, no logs, and these weights as its only snapshot.
pub fn write_lone_snapshot(run: &Path, folder: &Path, moment: Moment, weights: &Weights) -> Result<()> {
    let Moment { step, epoch, experience: trained_on, .. } = moment;
    write_weights(&folder.join(Snapshot::file(step, "model")), weights)?;
    let snapshot = Snapshot { step, epoch, trained_on, label: Snapshot::folder(step) };
    write_table(&folder.join(Log::Snapshots.file()), &Table::of([snapshot]))?;
    [Log::Accuracy, Log::Signatures, Log::Mastery]
        .iter()
        .try_for_each(|log| write_file(&folder.join(log.file()), &[]))?;
    std::fs::copy(run.join(RUN_MANIFEST), folder.join(RUN_MANIFEST))
        .map(drop)
        .map_err(Error::io(run.join(RUN_MANIFEST)))
}
