//! Names such as `RUN@after-1`, which pick one snapshot of a run.

use std::path::Path;

use super::places;
use crate::{Result, error::usage};

/// The run, and what follows the last `@`. A name that leads to a folder as it stands has no snapshot in it.
pub fn split_snapshot(name: &Path) -> (&Path, Option<&str>) {
    let parts = name.to_str().and_then(|name| name.rsplit_once('@'));
    match parts.filter(|_| !places(name).iter().any(|place| place.exists())) {
        Some((run, snapshot)) => (Path::new(run), Some(snapshot)),
        None => (name, None),
    }
}

/// The step and label that a label, a step or `step-N` names among those of a run's snapshots.
pub fn find_snapshot<'a>(run: &str, asked: &str, listed: &[(u64, &'a str)]) -> Result<(u64, &'a str)> {
    let lower = asked.to_ascii_lowercase();
    let step = lower.strip_prefix("step-").unwrap_or(&lower).parse().ok();
    listed.iter().copied().rfind(|&(own, label)| label == lower || Some(own) == step).ok_or_else(|| {
        let labels = Vec::from_iter(listed.iter().map(|(step, label)| format!("{label} (step-{step})")));
        usage!("{run} has no snapshot `{asked}`; choose one of: {}", labels.join(", "))
    })
}
