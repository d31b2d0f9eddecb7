//! What a study is about to do, and what it did.

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::json;
use study::{Gathered, Tally};

use crate::jobs::{Outcome, common::text::merged};
use data::{Error, printable};

/// The work that lies ahead on this machine.
#[derive(Clone, Debug)]
pub struct StudyPlan {
    pub study: String,
    /// Each run's place in the grid, in words.
    pub runs: Vec<String>,
    /// The time that each run would take: 0 if it is trained, and `None` if it cannot run here.
    pub seconds: Vec<Option<f64>>,
    /// How many runs are trained at once.
    pub parallel: usize,
}

impl StudyPlan {
    pub fn total_seconds(&self) -> Option<f64> {
        self.seconds.iter().copied().sum::<Option<f64>>().map(|seconds| seconds / self.parallel as f64)
    }
}

#[derive(Debug)]
pub enum StudyReport {
    /// How far the runs have come. A dry run has a plan too.
    Status { study: String, tally: Tally, queue: BTreeMap<String, usize>, plan: Option<StudyPlan> },
    /// The stored tables that were corrected.
    Revised(Vec<PathBuf>),
    /// The tables are written. `failure` lists any runs that are in none of them.
    Gathered { gathered: Gathered, warnings: Vec<String>, failure: Option<Error> },
}

fn of_files(files: &[PathBuf], more: serde_json::Value) -> Outcome {
    let lines = Vec::from_iter(files.iter().map(|file| format!("Wrote {}", printable::line(file.display()))));
    let files = Vec::from_iter(files.iter().map(|file| file.to_string_lossy()));
    Outcome::new(lines.join("\n"), merged([json!({ "files": files }), more]))
}

impl StudyReport {
    /// A sentence for each earlier table, or folder of them, that was moved out of the way.
    pub fn moves(&self) -> Vec<String> {
        let Self::Gathered { gathered, .. } = self else { return Vec::new() };
        let set_aside = gathered.set_aside.iter().map(|(old, new)| {
            format!("The study no longer makes {}; it was moved to {}.", old.display(), new.display())
        });
        let earlier = gathered.earlier.iter().map(|folder| {
            format!("The earlier tables are of other runs, and were moved to {}.", folder.display())
        });
        set_aside.chain(earlier).collect()
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Self::Status { study, tally, queue, plan } => {
                let Tally { runs, finished, failed, missing } = tally;
                let mut text = format!(
                    "{study}: {runs} runs; {finished} finished, {missing} to do ({failed} of those failed before)"
                );
                text.extend(
                    queue
                        .iter()
                        .map(|(state, count)| format!("\nOn Slurm: {count} {}", state.replace('_', " "))),
                );
                let ahead = json!({ "estimated_seconds": plan.and_then(|plan| plan.total_seconds()), "slurm": queue });
                Outcome::new(text, merged([json!({ "study": study }), json!(tally), ahead]))
            }
            Self::Revised(files) => of_files(&files, json!({})),
            Self::Gathered { gathered, warnings, failure } => {
                let mut more = json!({ "warnings": warnings });
                if let Some(folder) = &gathered.earlier {
                    more["earlier_tables"] = folder.to_string_lossy().into();
                }
                Outcome { notes: warnings, failure, ..of_files(&gathered.written, more) }
            }
        }
    }
}
