//! Grids of runs, here or on Slurm.

mod analyze;
mod built_in;
mod cache;
mod circuits;
pub(crate) mod definition;
mod earlier;
mod gather;
mod league;
mod local;
mod measures;
mod plot;
mod reach;
mod slurm;
mod transfer;

pub use analyze::{analyze, analyze_by_name};
pub use cache::{Cache, Job, Status};
pub(crate) use definition::tables_folder;
pub use definition::{Study, StudyRun};
pub(crate) use gather::lacking_runs;
pub use gather::{Gathered, gather, gather_in_full};
pub use league::{Standing, standings};
pub use local::{StudyObserver, run_locally};
pub use measures::Measure;
pub use plot::{Plot, PlotRow, Plotted};
pub use slurm::{Slurm, run_task};
pub(crate) use transfer::read_results;

pub use crate::paper::claims::{Claim, Evidence, Finding, Verdict, judge_claims};
