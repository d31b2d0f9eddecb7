//! Grids of runs, here or on Slurm, and the paper's claims judged from their tables.

mod analyze;
mod built_in;
mod cache;
mod claims;
mod definition;
mod gather;
mod league;
mod local;
mod measures;
mod reach;
mod slurm;

pub use analyze::analyze;
pub use cache::{Cache, Job, Status};
pub use claims::{Claim, Evidence, Finding, Verdict, judge_claims};
pub use definition::{Study, StudyRun};
pub use gather::gather;
pub use league::{Standing, standings};
pub use local::{StudyObserver, run_locally};
pub use measures::Measure;
pub use slurm::{Slurm, run_task};
