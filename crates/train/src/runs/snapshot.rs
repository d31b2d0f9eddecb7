//! Saved moments of a run, and choosing among them.

use serde::Serialize;

use data::{
    Result,
    analysis::Table,
    error::{require, usage},
    options::option,
};

/// The examples of each test set that a frame holds.
pub const FRAME_INPUTS: usize = 8;

/// One row of `snapshots.csv`. Two labels may share a step, and so a folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Snapshot {
    /// The steps taken so far, those of a warm start included.
    pub step: u64,
    /// The epochs finished so far.
    pub epoch: usize,
    /// The experience being trained, or just ended.
    pub trained_on: usize,
    /// `start`, `warm-start`, `after-K`, `epoch-N` or `mastered-2`.
    pub label: String,
}

/// A choice among a run's snapshots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pick {
    /// The latest.
    #[default]
    Last,
    /// The one taken when this experience ended.
    After(usize),
    /// The one taken at this step.
    Step(u64),
}

impl Snapshot {
    pub const START: &str = "start";
    pub const WARM_START: &str = "warm-start";
    pub const MASTERED: &str = "mastered-2";

    pub fn label_after(experience: usize) -> String {
        format!("after-{experience}")
    }

    /// Whether the snapshot was taken at the end of an experience.
    pub fn ends_experience(&self) -> bool {
        self.label == Self::label_after(self.trained_on)
    }

    /// Which of some snapshots are compared, and whether on every test set. Past eight experiences, only the first with each other
    /// one and neighbours are, each pair on its own test sets, since the comparisons would grow with the cube.
    pub fn pairs_to_compare<'a>(snapshots: &[&'a Self]) -> Vec<([&'a Self; 2], bool)> {
        let (are_few, mut pairs) =
            (snapshots.iter().filter(|one| one.ends_experience()).count() <= 8, Vec::new());
        for (index, from) in snapshots.iter().enumerate() {
            let compared = if index == 0 || are_few { snapshots.len() } else { 1 };
            pairs.extend(snapshots[index + 1..].iter().take(compared).map(|to| ([*from, *to], are_few)));
        }
        pairs
    }

    pub(super) fn all_in(table: &Table) -> Result<Vec<Self>> {
        let snapshot = |row: data::analysis::Row<'_>| {
            Ok(Self {
                step: row.count("step")? as u64,
                epoch: row.count("epoch")?,
                trained_on: row.count("trained_on")?,
                label: row.text("label")?.to_owned(),
            })
        };
        table.rows().iter().map(snapshot).collect()
    }

    pub(super) fn folder(step: u64) -> String {
        format!("step-{step}")
    }

    pub(super) fn file(step: u64, name: &str) -> String {
        format!("{}/{name}.safetensors", Self::folder(step))
    }

    pub(super) fn capture_file(step: u64, set: &str) -> String {
        Self::file(step, &format!("attention-on-{set}"))
    }

    pub(super) fn frame_file(step: u64, set: &str) -> String {
        Self::file(step, &format!("frame-on-{set}"))
    }
}

impl Pick {
    pub(super) fn among<'a>(self, snapshots: &'a [Snapshot], run: &str) -> Result<&'a Snapshot> {
        require!(
            !snapshots.is_empty(),
            "{run} has no snapshot yet; let it train, or finish it with `train --resume`"
        );
        let found = snapshots.iter().rfind(|snapshot| match self {
            Self::Last => true,
            Self::After(experience) => snapshot.label == Snapshot::label_after(experience),
            Self::Step(step) => snapshot.step == step,
        });
        found.ok_or_else(|| match self {
            Self::After(experience) => {
                match snapshots.iter().filter(|snapshot| snapshot.ends_experience()).count() {
                    0 => usage!(
                        "{run} has not finished any experience yet; choose a snapshot with {}",
                        option("step")
                    ),
                    ended => usage!(
                        "{run} has no snapshot after experience {experience}; choose from 1 to {ended}"
                    ),
                }
            }
            _ => {
                let known: Vec<_> =
                    snapshots.iter().map(|one| format!("{} ({})", one.step, one.label)).collect();
                usage!("{run} has no snapshot at that step; choose from: {}", known.join(", "))
            }
        })
    }
}
