//! Telling whether a run's files have changed since something was measured from them.

use std::{collections::BTreeSet, fs::Metadata, path::PathBuf, time::SystemTime};

use super::{Log, Run, Snapshot};
use crate::config::RunConfig;
use data::{Error, Result};

/// A larger file is known by its size and time, so that a study's status need not read every weight.
const MAX_READ_BYTES: u64 = 16 << 20;

impl<C: RunConfig> Run<C> {
    /// The logs and weights in its folder, by name.
    fn measured_files(&self) -> impl Iterator<Item = (String, PathBuf, Metadata)> + '_ {
        let weights = self
            .snapshots()
            .iter()
            .flat_map(|snapshot| ["model", "adapter_model"].map(|name| Snapshot::file(snapshot.step, name)));
        let names = BTreeSet::from_iter(Log::ALL.map(|log| log.file().to_owned()).into_iter().chain(weights));
        names.into_iter().filter_map(|name| {
            let path = self.location().join(&name);
            path.metadata().ok().map(|about| (name, path, about))
        })
    }

    /// A text that changes whenever a log or a snapshot's weights do.
    pub fn fingerprint(&self) -> Result<String> {
        let line = |(name, path, about): (String, PathBuf, Metadata)| {
            let mark = if about.len() <= MAX_READ_BYTES {
                std::fs::read(&path).map(|bytes| u128::from(crc32c::crc32c(&bytes)))
            } else {
                about
                    .modified()
                    .map(|time| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos())
            };
            Ok(format!("{name} {} {:x}\n", about.len(), mark.map_err(Error::io(path))?))
        };
        self.measured_files().map(line).collect()
    }

    /// When a log or a snapshot's weights were last written.
    pub fn last_written(&self) -> Option<SystemTime> {
        self.measured_files().filter_map(|(.., about)| about.modified().ok()).max()
    }
}
